# The policy that compose.yaml mounts. Read `deadhead plan` before you let it enforce.
mode: dry-run
pods: {}
