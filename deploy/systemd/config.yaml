# /etc/postern/config.yaml. Every key but `version` is optional.
version: 1

# The private ranges that policies may open, and what none may reach.
allowAddresses: [10.4.0.0/16]
denyAddresses: [10.4.0.1]

# Ceilings for every run.
limits: {ttl: 24h, sentBytes: 10GiB}

audit:
  retention: 90d
  checkpointFile: /var/log/postern-checkpoints.jsonl

operators:
  root: {uid: 0, role: admin}
  orchestrator: {uid: 990, role: member, cgroups: [/machine.slice]}
