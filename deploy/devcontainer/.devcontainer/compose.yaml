# A dev container and its database, each behind the lock. docs/compose.md registers the two runtimes.
services:
  agent:
    image: node:24
    runtime: postern-agent
    init: true
    command: sleep infinity
    volumes:
      - ..:/workspace
      # An agent that can edit these files can remove its own `runtime`, or run commands on the host.
      - .:/workspace/.devcontainer:ro
      # A hook or a setting that the agent wrote here would run on the host, at your next git command.
      - ../.git:/workspace/.git:ro
    environment:
      DATABASE_URL: postgres://postgres:development@db:5432/postgres
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      db: {condition: service_healthy}

  db:
    image: postgres:17
    # A database can run programs for its client, so it needs a lock of its own.
    runtime: postern-database
    environment:
      # The agent knows this password. Keep nothing here that the agent may not have.
      POSTGRES_PASSWORD: development
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
