# OpenAI's Codex CLI. docs/agents.md explains the keys.
version: 1
program: codex
# Its own sandbox needs a user namespace, which a run cannot make. Its web search is the provider's,
# and would get every call refused. As arguments, these two also win over a project's settings.
arguments: [--config, sandbox_mode=danger-full-access, --config, web_search=disabled]
read: [.codex/packages]
# Not at `.codex`, below which the program may be installed.
keep: [.local/state/codex]
variables:
  CODEX_HOME: ~/.local/state/codex
files:
  .local/state/codex/config.toml:
    text: |
      sandbox_mode = "danger-full-access"
      web_search = "disabled"
      check_for_update_on_startup = false

      [analytics]
      enabled = false

      [feedback]
      enabled = false

      [features]
      api_key_model_discovery = false
      apps = false
      daemon_auto_start = false
      image_generation = false
      plugins = false

accounts:
  - provider: openai
    key: CODEX_API_KEY
    inject: bearer
    service: &openai {host: api.openai.com, preset: {name: openai@2}}
    files: &api-key
      .local/state/codex/auth.json:
        json: {auth_mode: apikey, OPENAI_API_KEY: sk-proj-postern-placeholder, tokens: null}

  # A ChatGPT plan. Codex prefers it to OPENAI_API_KEY, which is often set for other programs.
  - provider: openai
    inject: bearer
    service: {host: chatgpt.com, preset: {name: chatgpt@1}}
    login:
      file: ${CODEX_HOME:-~/.codex}/auth.json
      token: /tokens/access_token
      refresh:
        url: https://auth.openai.com/oauth/token
        encoding: json
        clientId: app_EMoamEEZ73f0CkXaXp7hrann
        refreshToken: /tokens/refresh_token
        idToken: /tokens/id_token
        refreshedAt: /last_refresh
        locks:
          - file: ${CODEX_HOME:-~/.codex}/auth.lock
        writeLocks:
          - file: ${CODEX_HOME:-~/.codex}/auth.json.lock
      placeholder:
        file: .local/state/codex/auth.json
        json:
          auth_mode: chatgpt
          OPENAI_API_KEY: null
          tokens: {refresh_token: postern-placeholder}
          last_refresh: "2100-01-01T00:00:00Z"
        copy: [/tokens/account_id]
        copyClaims:
          /tokens/access_token: ["https://api.openai.com/auth"]
          /tokens/id_token: [email, "https://api.openai.com/auth"]

  # From `codex login --with-api-key`.
  - provider: openai
    inject: bearer
    service: *openai
    files: *api-key
    login:
      file: ${CODEX_HOME:-~/.codex}/auth.json
      token: /OPENAI_API_KEY

  - provider: openai
    key: OPENAI_API_KEY
    inject: bearer
    service: *openai
    files: *api-key

policy:
  services:
    # Its terminal interface reads this at each start. Listing the host under `quiet` would hide the
    # refusals of the agent's own downloads from there.
    codex-announcement:
      host: raw.githubusercontent.com
      allow: [GET /openai/codex/main/announcement_tip.toml]
  quiet:
    - ab.chatgpt.com
    - chatgpt.com/backend-api/codex/analytics-events/**
    - chatgpt.com/backend-api/wham/rate-limit-reset-credits
    - chatgpt.com/backend-api/wham/security-setup
