# `read` calls models. `write` adds what is stored, which the key's whole project shares. Neither has the
# routes under `realtime` and `chatkit`, which hand out keys.
exclusive: true
parts:
  - name: api
    host: api.openai.com
    credential: true
    read:
      allow:
        - GET /v1/models
        - GET /v1/models/*
        - POST /v1/chat/completions
        - POST /v1/embeddings
        - POST /v1/moderations
        - POST /v1/responses
        - POST /v1/responses/compact
        - POST /v1/responses/input_tokens
    write:
      allow:
        - GET,POST /v1/batches
        - GET /v1/batches/*
        - POST /v1/batches/*/cancel
        - GET,POST /v1/files
        - GET /v1/files/*
        - GET /v1/files/*/content
        - GET /v1/responses/*
        - GET /v1/responses/*/input_items
        - POST /v1/responses/*/cancel
