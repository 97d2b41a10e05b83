# Call Anthropic's and OpenAI's models. Each key reaches its own provider's model routes, and nothing else.
#   postern run --policy call-a-model.yaml -- COMMAND
version: 1

credentials:
  anthropic:
    hosts: [api.anthropic.com]
    secret: {env: ANTHROPIC_API_KEY}
    inject: {header: x-api-key}
    placeholderEnv: ANTHROPIC_API_KEY
  openai:
    hosts: [api.openai.com]
    secret: {env: OPENAI_API_KEY}
    inject: bearer
    placeholderEnv: OPENAI_API_KEY

services:
  anthropic: {credential: anthropic, preset: {name: anthropic@2}}
  openai: {credential: openai, preset: {name: openai@2}}

limits: {ttl: 8h, requestsPerSecond: 10, inputTokens: 200000000, outputTokens: 2000000}
