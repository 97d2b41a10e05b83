# One repository. The routes are listed, as GET also reaches its secret scanning alerts, hooks and variables.
# No route of the API changes a ref or merges, so the branches under `git` are all that a run can change.
takes: {repo: [], number: ["*"], branches: [agent/*]}
repoSegments: 2
parts:
  - name: api
    host: api.github.com
    credential: true
    read:
      needs: [repo]
      allow:
        - GET /repos/<repo>
        - GET /repos/<repo>/actions/jobs/*
        - GET /repos/<repo>/actions/runs
        - GET /repos/<repo>/actions/runs/*
        - GET /repos/<repo>/actions/runs/*/jobs
        - GET /repos/<repo>/branches/**
        - GET /repos/<repo>/check-runs/**
        - GET /repos/<repo>/check-suites/**
        - GET /repos/<repo>/commits/**
        - GET /repos/<repo>/compare/**
        - GET /repos/<repo>/contents/**
        - GET /repos/<repo>/git/**
        - GET /repos/<repo>/issues/**
        - GET /repos/<repo>/labels/**
        - GET /repos/<repo>/milestones/**
        - GET /repos/<repo>/pulls/**
        - GET /repos/<repo>/readme/**
        - GET /repos/<repo>/releases/**
        - GET /repos/<repo>/tags
        - GET /repos/<repo>/tarball/**
        - GET /repos/<repo>/zipball/**
    comment:
      # Not `reviews`, whose body may approve.
      allow:
        - POST /repos/<repo>/issues/<number>/comments
        - POST /repos/<repo>/pulls/<number>/comments
        - POST /repos/<repo>/pulls/<number>/comments/*/replies
    write:
      allow: [POST /repos/<repo>/pulls]

  - name: git
    host: github.com
    credential: true
    read:
      needs: [repo]
      git: {<repo>: {fetch: true}}
    write:
      git: {<repo>: {push: [<branches>]}}

  # Links to these carry a signature of their own.
  - {name: downloads, host: codeload.github.com, read: {allow: [GET /<repo>/**]}}
  - {name: downloads, host: raw.githubusercontent.com, read: {allow: [GET /<repo>/**]}}
  - name: downloads
    host: release-assets.githubusercontent.com
    read: {allow: [GET /github-production-release-asset/**]}
  - {name: downloads, host: github-cloud.githubusercontent.com, read: {allow: [GET /alambic/media/**]}}

  # Every repository's objects share these paths, so a link planted on the agent would work too.
  - name: lfs-uploads
    host: github-cloud.s3.amazonaws.com
    onlyIfNamed: true
    keepClientCredentials: true
    write: {allow: [PUT /alambic/media/**]}
  - name: lfs-uploads
    host: lfs.github.com
    onlyIfNamed: true
    keepClientCredentials: true
    write: {allow: [POST /<repo>/objects/*/verify]}
