# With and without its choices.
version: 1
services:
  plain:
    preset:
      name: codeassist@1
      project: acme-1
  chosen:
    host: gateway.example.com
    preset:
      name: codeassist@1
      project: acme-2
      models: [small-*]
      providerTools: {web_search: {domains: [example.com]}}
