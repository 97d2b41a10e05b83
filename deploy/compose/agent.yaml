# An agent that may call Anthropic's models, use the database beside it, and serve a page to you.
version: 1

credentials:
  anthropic:
    hosts: [api.anthropic.com]
    secret: {store: anthropic}
    inject: {header: x-api-key}
    placeholderEnv: ANTHROPIC_API_KEY

services:
  anthropic: {credential: anthropic, preset: {name: anthropic@2}}
  db: {host: db, port: 5432, tunnel: tcp, upstream: {neighbour: true}}

inbound:
  - {port: 3000, peers: [node]}

limits: {inputTokens: 200000000, outputTokens: 2000000}
