# `read` calls models. `write` adds what is stored, which the key's whole workspace shares.
exclusive: true
parts:
  - name: api
    host: api.anthropic.com
    credential: true
    read:
      allow:
        - GET /v1/models
        - GET /v1/models/*
        - POST /v1/messages
        - POST /v1/messages/count_tokens
    write:
      allow:
        - GET,POST /v1/files
        - GET /v1/files/*
        - GET /v1/files/*/content
        - GET,POST /v1/messages/batches
        - GET /v1/messages/batches/*
        - GET /v1/messages/batches/*/results
        - POST /v1/messages/batches/*/cancel
