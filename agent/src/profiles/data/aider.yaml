# aider, which has no sandbox of its own. docs/agents.md explains the keys.
version: 1
program: aider
# Its history is in the working directory.
keep: [.aider]
variables:
  AIDER_ANALYTICS: "false"
  AIDER_CHECK_UPDATE: "false"
  AIDER_SHOW_RELEASE_NOTES: "false"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
passVariables: [AIDER_EDITOR_MODEL, AIDER_MODEL, AIDER_WEAK_MODEL]

accounts:
  - provider: anthropic
    key: ANTHROPIC_API_KEY
    inject: {header: x-api-key}
    baseUrl: {variable: ANTHROPIC_API_BASE, append: /v1}
    service: {host: api.anthropic.com, preset: {name: anthropic@2}}
    variables: {ANTHROPIC_API_KEY: sk-ant-api03-postern-placeholder}
  - provider: openai
    key: OPENAI_API_KEY
    inject: bearer
    baseUrl: {variable: OPENAI_API_BASE}
    service: {host: api.openai.com, preset: {name: openai@2}}
    variables: {OPENAI_API_KEY: sk-proj-postern-placeholder}
  - provider: google
    key: GEMINI_API_KEY
    inject: {header: x-goog-api-key}
    service: {host: generativelanguage.googleapis.com, preset: {name: gemini@1}}
    variables: {GEMINI_API_KEY: AIza-postern-placeholder}

policy:
  services:
    # The one file that tells it each model's limits.
    aider-models:
      host: raw.githubusercontent.com
      allow: [GET /BerriAI/litellm/main/model_prices_and_context_window.json]
