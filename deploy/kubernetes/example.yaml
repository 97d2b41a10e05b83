# A Job that reads one repository with a token that it never holds. First:
#   kubectl -n postern create secret generic github --from-file=token=PATH
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels: {postern.dev/governed: "true"}
---
apiVersion: postern.dev/v1
kind: EgressCredential
metadata: {name: github, namespace: postern}
spec:
  namespaces: [agents]
  hosts: [api.github.com]
  secret: {kubernetes: {name: github, key: token}}
  inject: bearer
  placeholderEnv: GH_TOKEN
---
apiVersion: postern.dev/v1
kind: EgressPolicy
metadata: {name: read-repo, namespace: agents}
spec:
  parameters:
    repo: {segments: 2}
  services:
    github-api:
      host: api.github.com
      credential: github
      allow:
        - GET /repos/${repo}/**
  limits: {ttl: 1h}
---
apiVersion: batch/v1
kind: Job
metadata: {name: read-repo, namespace: agents}
spec:
  template:
    metadata:
      labels: {postern.dev/policy: read-repo}
      annotations: {parameters.postern.dev/repo: acme/site}
    spec:
      restartPolicy: Never
      containers:
        - name: agent
          image: curlimages/curl
          args: [--fail, --silent, "https://api.github.com/repos/acme/site"]
