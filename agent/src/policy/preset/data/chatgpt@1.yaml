# Calls Codex's models under a ChatGPT login, and judges each request. It also reads the account's
# workspace, managed settings and rate limits. Conversations, cloud tasks, apps and plugins are left
# out: they hold the user's data, or act for the run.
exclusive: true
takes:
  host: [chatgpt.com]
parts:
  - name: api
    host: <host>
    credential: true
    read:
      model: {api: openai, basePath: /backend-api/codex}
      allow:
        - GET /backend-api/wham/accounts/check
        - GET /backend-api/wham/config/bundle
        - GET /backend-api/wham/config/requirements
        - GET /backend-api/wham/settings/user
        - GET /backend-api/wham/usage
