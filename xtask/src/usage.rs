//! The help text.

pub const USAGE: &str = "\
usage: cargo xtask TASK

  demo              show the main job, with the real binary and curl
  test [FILTER]     install what is missing and run every test, on this kernel
  install           only install what the tests and the cluster need (as root)
  engines           install only what tests/engines needs: Docker, Podman and their clients
  lint              rustfmt and clippy, on all code, and the check of imports
  imports           check that imports in agent/src point one way
  ebpf [--check]    rebuild the committed eBPF object, or fail if it would change
  bench [PART]...   measure the parts that docs/benchmarks.md names
  soak [MINUTES]    mixed traffic under faults, for 20 minutes
  fuzz [SECONDS [PARSER]...]
                    fuzz each parser, for 60 seconds
  mutants [--shard K/N] [--patience SECONDS] [GROUP|FILE]...
                    disable each check in turn, and look for a test that fails (as root)
  dist [--arm64 | --binary PATH]
                    write the Debian package, the static binary's archive and their
                    checksums to target/packages
  freeze NAME --binary PATH
                    write a release's compatibility fixture to tests/releases/NAME
  image [--binary PATH] [--tag NAME]
                    write the OCI image to target/image/postern.tar, with no engine
  cluster up [--binary PATH] [--cgroup-driver cgroupfs|systemd]
                    start a Kubernetes cluster with one emulated node (as root)
  cluster load [--binary PATH]
                    replace the image postern:test on that node
  cluster exec -- COMMAND...
                    run a command beside the cluster, with kubectl, helm, node,
                    reboot-node and load-image
  cluster test [--binary PATH] [ARG]...
                    run the cluster tests, in a cluster of their own unless one is up:
                    all but upgrade::, with reboot:: last
  cluster upgrade [--binary PATH] [ARG]...
                    build the last release, and run the upgrade:: tests in the same way
  cluster package PATH
                    try a Debian package under the node's systemd, in a cluster of its own
  cluster down      stop the cluster";
