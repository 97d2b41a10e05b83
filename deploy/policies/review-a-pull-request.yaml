# Read one GitHub repository, and comment on one of its pull requests.
#   postern run --policy review-a-pull-request.yaml \
#     --set repo=acme/site --set number=42 -- COMMAND
version: 1
parameters:
  repo: {segments: 2}
  number: {pattern: "[0-9]+"}

credentials:
  github:
    hosts: [github.com, api.github.com]
    secret: {env: GITHUB_TOKEN}
    inject: {basic: x-access-token}
    placeholderEnv: GH_TOKEN

services:
  github:
    credential: github
    preset: {name: github@2, access: comment, repo: "${repo}", number: "${number}"}

limits: {ttl: 1h, sentBytes: 20MiB}
