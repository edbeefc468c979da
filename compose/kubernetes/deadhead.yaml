# The cluster `default` is the one that Deadhead runs in. Read `deadhead plan` before you let it enforce.
mode: dry-run
protect:
  namespaces: [deadhead]
pods: {}
