# A database that its neighbours can reach, and that can itself reach nothing.
version: 1
inbound:
  - {port: 5432, peers: [neighbours]}
