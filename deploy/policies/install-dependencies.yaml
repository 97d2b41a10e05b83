# Install with pip, uv, npm or cargo, and publish nothing. Put in your registry's hosts and paths. For a
# public one, remove the credential.
#   sudo --preserve-env=REGISTRY_TOKEN postern run --policy install-dependencies.yaml -- COMMAND
version: 1

credentials:
  registry:
    hosts: [packages.example.com]
    secret: {env: REGISTRY_TOKEN}
    inject: bearer

services:
  python:
    host: packages.example.com
    credential: registry
    preset: {name: python@1, index: /simple, files: [/files], downloadHosts: [files.example.com]}
  npm:
    host: packages.example.com
    credential: registry
    preset: {name: npm@1, index: /npm, files: [/files], downloadHosts: [files.example.com]}
  cargo:
    host: packages.example.com
    credential: registry
    preset: {name: cargo@1, index: /index, files: [/files], downloadHosts: [files.example.com]}

limits: {ttl: 30m, sentBytes: 50MiB, receivedBytes: 20GiB}
