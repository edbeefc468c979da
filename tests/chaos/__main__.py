"""`make chaos`. SEED=n repeats a run's choices; the timing of real processes is its own. SHOOTS=n sizes each wave."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos import run
from tests.chaos.faults import FAULTS, SENTINEL_FAULTS

RESUMES_WITHIN = 30
# A hung request takes its whole time-out, so these are not interruptions that a lease bounds.
UNBOUNDED = {"spoil_the_network"}

seed, folder = int(os.environ.get("SEED", 1)), Path(tempfile.mkdtemp(prefix="deadhead-chaos-"))
shoots = int(os.environ.get("SHOOTS", 56))
print(f"seed {seed}, with waves of {shoots} shoots and {10 * shoots} pods", flush=True)
findings, recoveries = [], {}
for name, faults in (("single", FAULTS), ("sentinel", SENTINEL_FAULTS)):
    found, times = run(
        folder / name, seed, shoots, pods=10 * shoots, patience=300, faults=faults, sentinel=name == "sentinel"
    )
    findings, recoveries = findings + found, recoveries | times
findings += [
    f"after {fault}, work took {seconds:.0f} s to finish"
    for fault, seconds in recoveries.items()
    if seconds > RESUMES_WITHIN and fault not in UNBOUNDED
]
if findings:
    sys.exit("\n".join([*findings, f"The logs are in {folder}"]))
shutil.rmtree(folder)
print("Nothing was lost, and nothing else was touched.")
