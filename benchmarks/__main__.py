"""`make bench` runs every case; `python -m benchmarks.NAME` runs one."""

import importlib

for name in (
    "startup",
    "latency",
    "sweep",
    "tree",
    "prune",
    "ttl",
    "rules",
    "idle",
    "size",
    "scaling",
    "fleet",
    "isolation",
):
    case = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {case.__doc__}", flush=True)
    case.main()
