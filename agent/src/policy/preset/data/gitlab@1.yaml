# One project, by its path. The routes are listed, as GET also reaches variables, triggers and hooks, the
# project itself can show a runner's token, and `merge_ref` writes a ref.
takes: {host: [gitlab.com], repo: [], number: ["*"], branches: [agent/*], downloadHosts: []}
parts:
  - name: api
    host: <host>
    credential: true
    read:
      needs: [repo]
      allow:
        - GET /api/v4/projects/<repo:segment>/issues/**
        - GET /api/v4/projects/<repo:segment>/jobs
        - GET /api/v4/projects/<repo:segment>/jobs/*
        - GET /api/v4/projects/<repo:segment>/labels/**
        - GET /api/v4/projects/<repo:segment>/merge_requests
        - GET /api/v4/projects/<repo:segment>/merge_requests/*
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/approvals
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/changes
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/commits
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/diffs
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/discussions/**
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/notes/**
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/pipelines
        - GET /api/v4/projects/<repo:segment>/merge_requests/*/versions/**
        - GET /api/v4/projects/<repo:segment>/milestones/**
        - GET /api/v4/projects/<repo:segment>/pipelines
        - GET /api/v4/projects/<repo:segment>/pipelines/*
        - GET /api/v4/projects/<repo:segment>/pipelines/*/jobs
        - GET /api/v4/projects/<repo:segment>/releases
        - GET /api/v4/projects/<repo:segment>/releases/*
        - GET,HEAD /api/v4/projects/<repo:segment>/repository/**
      # These act as another user, and compare with another project.
      deny:
        - "* /api/v4/projects/<repo:segment>/**?sudo"
        - "* /api/v4/projects/<repo:segment>/**?from_project_id"
    comment:
      allow:
        - POST /api/v4/projects/<repo:segment>/issues/<number>/notes
        - POST /api/v4/projects/<repo:segment>/merge_requests/<number>/notes
        - POST /api/v4/projects/<repo:segment>/merge_requests/<number>/discussions
        - POST /api/v4/projects/<repo:segment>/merge_requests/<number>/discussions/*/notes
    write:
      allow: [POST /api/v4/projects/<repo:segment>/merge_requests]

  # With no push option: one of them merges.
  - name: git
    host: <host>
    credential: true
    read:
      needs: [repo]
      git: {<repo>: {fetch: true}}
    write:
      git: {<repo>: {push: [<branches>]}}

  - {name: downloads, host: <downloadHosts>, read: {allow: ["GET,HEAD /**"]}}
