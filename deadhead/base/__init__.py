"""Utilities that every layer uses. Nothing here knows about clusters, policies or Redis.

Start with `errors`: the class of an error decides, everywhere, whether the work is retried.

- `times` parses and formats durations and moments. `time_sources` follows the system clock of another machine.
- `text` makes untrusted text safe to show, `patterns` matches names against globs, and `logs` sets up logging.
- `documents` reads YAML and JSON as kubectl does. `reloading` follows files that change while a process runs.
- `cel` evaluates the policy's expressions. The `cel_*` modules find out which fields an expression reads.
- `http` is the one HTTP client, and `proxies` chooses its proxy.
- `settings` reads the environment, and `local_secrets` generates a token or password where none is configured.
- `processes` runs child processes, and `binaries` finds the programs for them. `memory` keeps a process small.
- `iterators` splits a stream of items into batches.
"""
