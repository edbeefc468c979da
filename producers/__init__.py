"""The programs that put events on the Redis stream, or that show what came of them.

No producer writes to a cluster. Workers do that, and the two sides share only the `deadhead` package.

- `watcher/` watches clusters, and sends an event for each change that matters.
- `cli/` is the `deadhead` command, which also starts each of the other programs. Start reading there.
- `api/` serves the HTTP API, and `console/` the web pages beside it.
- `doctor/` checks an installation, and `demo/` runs the whole system on a sandbox.
- `supervisor.py` runs all processes on one machine, for `deadhead up` and the demo.
"""
