# Read one GitHub repository and its issues, push branches under agent/, open a pull request and comment.
#   postern run --policy fix-an-issue.yaml --set repo=acme/site -- COMMAND
version: 1
parameters:
  repo: {segments: 2}

credentials:
  github:
    hosts: [github.com, api.github.com]
    secret: {env: GITHUB_TOKEN}
    inject: {basic: x-access-token}
    placeholderEnv: GH_TOKEN

services:
  github:
    credential: github
    preset: {name: github@2, access: write, repo: "${repo}", branches: [agent/*]}

limits: {ttl: 2h, sentBytes: 200MiB}
