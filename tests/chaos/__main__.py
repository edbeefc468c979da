"""The full run of `make chaos`: first the faults on a single Redis, and then those on a Sentinel group.

SEED=n repeats a run's random choices, though not the timing of its real processes. SHOOTS=n sets the size of each wave.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos import run
from tests.chaos.faults import FAULTS, SENTINEL_FAULTS

RESUMES_WITHIN = 30
"""Seconds after a fault's end in which its wave must be gone."""
UNBOUNDED = {"spoil_the_network"}
"""The faults that have no such limit. A hung request takes its whole time-out, which no lease cuts short."""

seed = int(os.environ.get("SEED", 1))
folder = Path(tempfile.mkdtemp(prefix="deadhead-chaos-"))
shoots = int(os.environ.get("SHOOTS", 56))
pods = 10 * shoots
print(f"seed {seed}, with waves of {shoots} shoots and {pods} pods", flush=True)

findings = []
recoveries = {}
for name, faults in (("single", FAULTS), ("sentinel", SENTINEL_FAULTS)):
    new_findings, new_recoveries = run(
        folder / name, seed, shoots, pods, patience=300, faults=faults, sentinel=name == "sentinel"
    )
    findings += new_findings
    recoveries |= new_recoveries

for fault, seconds in recoveries.items():
    if seconds > RESUMES_WITHIN and fault not in UNBOUNDED:
        findings.append(f"after {fault}, work took {seconds:.0f} s to finish")
if findings:
    sys.exit("\n".join([*findings, f"The logs are in {folder}"]))
shutil.rmtree(folder)
print("Nothing was lost, and nothing else was touched.")
