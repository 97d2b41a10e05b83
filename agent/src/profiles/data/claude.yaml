# Claude Code. docs/agents.md explains the keys.
version: 1
program: claude
# Its own sandbox needs a user namespace, which a run cannot make. Before it fetches a page, it
# would ask Anthropic about the domain.
arguments: [--settings, '{"sandbox": {"enabled": false}, "skipWebFetchPreflight": true}']
read: [.claude/local]
# Not at `.claude`, below which the program may be installed.
keep: [.local/state/claude]
variables:
  CLAUDE_CONFIG_DIR: ~/.local/state/claude
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  DISABLE_INSTALLATION_CHECKS: "1"
  ENABLE_CLAUDEAI_MCP_SERVERS: "false"
passVariables:
  - ANTHROPIC_MODEL
  - ANTHROPIC_DEFAULT_HAIKU_MODEL
  - ANTHROPIC_DEFAULT_OPUS_MODEL
  - ANTHROPIC_DEFAULT_SONNET_MODEL
files:
  .local/state/claude/.claude.json:
    json:
      hasCompletedOnboarding: true
      # The last 20 characters of the placeholder, about which it would ask.
      customApiKeyResponses: {approved: [-postern-placeholder], rejected: []}
  # The placeholder of an earlier run's login would compete with a key.
  .local/state/claude/.credentials.json:
    json: {claudeAiOauth: null}

# In Claude Code's own order.
accounts:
  - provider: anthropic
    key: ANTHROPIC_AUTH_TOKEN
    inject: bearer
    baseUrl: &base-url {variable: ANTHROPIC_BASE_URL, append: /v1}
    variables: {ANTHROPIC_AUTH_TOKEN: postern-placeholder}
    service: &anthropic
      host: api.anthropic.com
      preset: {name: anthropic@2}
      allow:
        - GET,HEAD /api/hello
        # The organisation's managed settings, without which it may refuse to start.
        - GET /api/claude_code/policy_limits
        - GET /api/claude_code/settings
        # The account's plan, models and rate limits.
        - GET /api/claude_cli/bootstrap
        - GET /api/claude_code_penguin_mode
        - GET /api/oauth/profile
        - GET /api/oauth/usage

  - provider: anthropic
    key: ANTHROPIC_API_KEY
    inject: {header: x-api-key}
    baseUrl: *base-url
    variables: &api-key {ANTHROPIC_API_KEY: sk-ant-api03-postern-placeholder}
    service: *anthropic

  # From `claude setup-token`.
  - provider: anthropic
    key: CLAUDE_CODE_OAUTH_TOKEN
    inject: bearer
    baseUrl: *base-url
    variables: {CLAUDE_CODE_OAUTH_TOKEN: sk-ant-oat01-postern-placeholder}
    service: *anthropic

  # A subscription.
  - provider: anthropic
    inject: bearer
    baseUrl: *base-url
    service: *anthropic
    login:
      file: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
      token: /claudeAiOauth/accessToken
      refresh:
        url: https://platform.claude.com/v1/oauth/token
        encoding: json
        clientId: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
        refreshToken: /claudeAiOauth/refreshToken
        expiresAt: /claudeAiOauth/expiresAt
        scopes: /claudeAiOauth/scopes
        locks:
          - folder: ${CLAUDE_CONFIG_DIR:-~/.claude}/.oauth_refresh.lock
          - folder: ${CLAUDE_CONFIG_DIR:-~/.claude}.lock
        writeLocks:
          - folder: ${CLAUDE_CONFIG_DIR:-~/.claude}/.storage-write.lock
      placeholder:
        file: .local/state/claude/.credentials.json
        json:
          claudeAiOauth: {accessToken: sk-ant-oat01-postern-placeholder, expiresAt: 4102444800000}
        copy:
          - /claudeAiOauth/rateLimitTier
          - /claudeAiOauth/scopes
          - /claudeAiOauth/subscriptionType

  # Logging in to a Console account stores a key.
  - provider: anthropic
    inject: {header: x-api-key}
    baseUrl: *base-url
    variables: *api-key
    service: *anthropic
    login:
      file: ${CLAUDE_CONFIG_DIR:-~}/.claude.json
      token: /primaryApiKey

policy:
  services:
    # It checks that it could sign in.
    claude-sign-in: {host: platform.claude.com, allow: ["GET,HEAD /v1/oauth/hello"]}
  quiet:
    - api.anthropic.com/api/claude_code/metrics
    - api.anthropic.com/api/claude_code/organizations/**
    - api.anthropic.com/api/directory/**
    - api.anthropic.com/api/eval/**
    - api.anthropic.com/api/event_logging/**
    - downloads.claude.ai
