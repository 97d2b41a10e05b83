# opencode, which has no sandbox of its own. docs/agents.md explains the keys.
version: 1
program: opencode
keep: [.config/opencode, .local/share/opencode, .local/state/opencode]
variables:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  # Its maker's own models need no key, and are not in the policy.
  OPENCODE_CONFIG_CONTENT: '{"disabled_providers": ["opencode"], "share": "disabled"}'
files:
  # Unless these say that its library for plugins is installed, it fetches that at each start.
  .config/opencode/node_modules/.keep: {text: ""}
  .config/opencode/package-lock.json:
    text: '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}'
  # The placeholder of an earlier run's login would compete with a key.
  .local/share/opencode/auth.json:
    json: {openai: null}

# For each provider, what `opencode auth login` stored comes before the variable.
accounts:
  - <<: &anthropic
      provider: anthropic
      inject: {header: x-api-key}
      service: {host: api.anthropic.com, preset: {name: anthropic@2}}
      variables: {ANTHROPIC_API_KEY: sk-ant-api03-postern-placeholder}
    login:
      file: &logins "${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json"
      token: /anthropic/key
  - {<<: *anthropic, key: ANTHROPIC_API_KEY}

  # A ChatGPT plan.
  - provider: openai
    inject: bearer
    service: {host: chatgpt.com, preset: {name: chatgpt@1}}
    login:
      file: *logins
      token: /openai/access
      refresh:
        url: https://auth.openai.com/oauth/token
        clientId: app_EMoamEEZ73f0CkXaXp7hrann
        refreshToken: /openai/refresh
        expiresAt: /openai/expires
      placeholder:
        file: .local/share/opencode/auth.json
        json:
          openai:
            type: oauth
            access: postern-placeholder
            refresh: postern-placeholder
            expires: 4102444800000
        copy: [/openai/accountId]
  - <<: &openai
      provider: openai
      inject: bearer
      service: {host: api.openai.com, preset: {name: openai@2}}
      variables: {OPENAI_API_KEY: sk-proj-postern-placeholder}
    login:
      file: *logins
      token: /openai/key
  - {<<: *openai, key: OPENAI_API_KEY}

  - <<: &google
      provider: google
      inject: {header: x-goog-api-key}
      service: {host: generativelanguage.googleapis.com, preset: {name: gemini@1}}
      variables: {GOOGLE_GENERATIVE_AI_API_KEY: AIza-postern-placeholder}
    login:
      file: *logins
      token: /google/key
  - {<<: *google, key: GOOGLE_GENERATIVE_AI_API_KEY}
  - {<<: *google, key: GEMINI_API_KEY}
