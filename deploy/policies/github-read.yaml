# Read one repository through GitHub's REST API, and comment on its issues.
#   postern run --policy github-read.yaml --set repo=acme/site -- COMMAND
version: 1
parameters:
  repo: {segments: 2}

credentials:
  github:
    hosts: [api.github.com]
    secret: {env: GITHUB_TOKEN}
    inject: bearer
    placeholderEnv: GH_TOKEN

services:
  github-api:
    host: api.github.com
    credential: github
    allow:
      - GET /repos/${repo}/**
      - POST /repos/${repo}/issues/*/comments
    deny:
      - "* /repos/${repo}/actions/secrets/**"
    limits: {requestBytes: 1MiB, responseBytes: 50MiB}

limits: {ttl: 2h, sentBytes: 100MiB, requestsPerSecond: 50}
