# Install with pip, uv, Poetry, npm, pnpm, Yarn or cargo, and publish nothing. Put in your registry's host
# and paths. For a public one, remove the credential.
#   postern run --policy install-dependencies.yaml -- COMMAND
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
    preset: {name: python@2, index: /simple, files: [/files]}
  npm:
    host: packages.example.com
    credential: registry
    preset: {name: npm@2, index: /npm, files: [/files]}
  cargo:
    host: packages.example.com
    credential: registry
    preset: {name: cargo@2, index: /index, files: [/files]}

limits: {ttl: 30m, sentBytes: 50MiB, receivedBytes: 20GiB}
