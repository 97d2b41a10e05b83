# Google's Gemini CLI. docs/agents.md explains the keys.
version: 1
program: gemini
keep: [.gemini]
variables:
  # Its own sandbox is a container, which a run cannot start.
  GEMINI_SANDBOX: "false"
  # Without a terminal it cannot ask about this, and stops.
  GEMINI_CLI_TRUST_WORKSPACE: "true"
passVariables: [GEMINI_MODEL, GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_PROJECT_ID]
files:
  .gemini/settings.json:
    json:
      general: {enableAutoUpdate: false, enableAutoUpdateNotification: false}
      privacy: {usageStatisticsEnabled: false}

accounts:
  - provider: google
    key: GEMINI_API_KEY
    inject: {header: x-goog-api-key}
    baseUrl: {variable: GOOGLE_GEMINI_BASE_URL, append: /v1beta}
    service: {host: generativelanguage.googleapis.com, preset: {name: gemini@1}}
    variables: {GEMINI_API_KEY: AIza-postern-placeholder}
    files:
      .gemini/settings.json:
        json: {security: {auth: {selectedType: gemini-api-key}}}

  # A Google login. Its token is good for all of Google Cloud, and goes to this one host.
  - provider: google
    inject: bearer
    service: {host: cloudcode-pa.googleapis.com, preset: {name: codeassist@1}}
    presetKeys:
      # Found as Gemini CLI finds it.
      project:
        variables: [GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_PROJECT_ID]
        ask:
          path: /v1internal:loadCodeAssist
          json:
            metadata: {ideType: IDE_UNSPECIFIED, platform: PLATFORM_UNSPECIFIED, pluginType: GEMINI}
          member: /cloudaicompanionProject
    # It would check the token of a login file with Google. It takes this one as it is.
    variables:
      GOOGLE_CLOUD_ACCESS_TOKEN: ya29.postern-placeholder
      GOOGLE_GENAI_USE_GCA: "true"
    files:
      .gemini/settings.json:
        json: {security: {auth: {selectedType: oauth-personal}}}
    login:
      file: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
      token: /access_token
      refresh:
        url: https://oauth2.googleapis.com/token
        clientId: 681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com
        clientSecretAfter: 'OAUTH_CLIENT_SECRET = "'
        refreshToken: /refresh_token
        expiresAt: /expiry_date
        idToken: /id_token

policy:
  quiet:
    - cloudcode-pa.googleapis.com/v1internal:recordCodeAssistMetrics
    - play.googleapis.com
    # It asks for the user's address, to show it.
    - www.googleapis.com
