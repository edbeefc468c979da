"""Measures how long `deadhead --help` takes as a new process, beside a Python that does nothing, over nine rounds."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import report_target, run_in_turns, timed


def main() -> None:
    def case(*command: object) -> Callable[[], float]:
        return lambda: timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    deadhead = Path(sys.executable).with_name("deadhead")
    cases = {"deadhead --help": case(deadhead, "--help"), "python": case(sys.executable, "-c", "")}
    seconds = run_in_turns(cases, rounds=9)
    report_target("seconds for --help", seconds["deadhead --help"], at_most=0.3)


if __name__ == "__main__":
    main()
