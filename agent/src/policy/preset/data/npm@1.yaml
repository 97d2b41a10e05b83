# Packages and their tarballs. Accounts, tokens and teams are under `/-/`, and owners and unpublishing under
# a package's `-rev`.
takes: {host: [], index: [""], files: [], packages: [], downloadHosts: []}
parts:
  - name: index
    host: <host>
    credential: true
    read:
      needs: [host]
      allow:
        - GET,HEAD <index>/*
        - GET,HEAD <index>/@*%2F*
        - GET,HEAD <index>/@*/*
        - GET,HEAD <index>/*/-/*.tgz
        - GET,HEAD <index>/@*/*/-/**/*.tgz
        - GET,HEAD <files>/**
        - POST <index>/-/npm/v1/security/advisories/bulk
      # No package's name starts so, and CouchDB's own routes do.
      deny: ["* <index>/_*"]
    write:
      needs: [packages]
      allow: [PUT <index>/<packages:segment>]
  - {name: downloads, host: <downloadHosts>, read: {allow: ["GET,HEAD /**"]}}
