apiVersion: v1
kind: Config
current-context: postern
contexts:
  - name: postern
    context: { cluster: postern, user: "@USER@" }
clusters:
  - name: postern
    cluster: { server: "https://@HOST_IP@:6443", certificate-authority: ca.crt }
users:
  - name: "@USER@"
    user: { client-certificate: "@USER@.crt", client-key: "@USER@.key" }
