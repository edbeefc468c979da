"""`make bench` runs every case; `python -m benchmarks.NAME` runs one."""

import importlib

CASES = """startup latency sweep expiry shoots backlog tree prune ttl rules scan pages records idle size scaling fleet
isolation soak"""

for name in CASES.split():
    case = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {case.__doc__}", flush=True)
    case.main()
