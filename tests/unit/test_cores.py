"""Specifies when a process's threads share one core. The test runs in a process of its own, which it may confine."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="this takes Linux and two cores"
)

PROGRAM = """
import json, os, sys, threading, time
from deadhead.base.cores import CoreKeeper

other = threading.Thread(target=threading.Event().wait, daemon=True)
other.start()
keeper = CoreKeeper()
seen = []
for spell in sys.argv[1:]:
    # The CPU time is a stand-in, so that other work on the machine cannot make a busy spell look idle.
    cpu_time = time.process_time() + (3600 if spell == "busy" else 0)
    time.process_time = lambda cpu_time=cpu_time: cpu_time
    keeper.adjust()
    seen.append([len(os.sched_getaffinity(thread)) for thread in (0, other.native_id)])
print(json.dumps(seen))
"""


def cores_after_each(*spells):
    """Return, after each spell, how many cores the keeper's thread and another thread may use."""
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *spells]))


def test_threads_share_a_core_only_while_the_process_is_busy():
    every = len(os.sched_getaffinity(0))

    assert cores_after_each("busy", "idle", "busy") == [[every, 1], [every, every], [every, 1]]
