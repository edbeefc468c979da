"""`deadhead --help`, beside a Python that does nothing."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import alternate, target, timed


def main() -> None:
    def case(*command: object) -> Callable[[], float]:
        return lambda: timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    deadhead = Path(sys.executable).with_name("deadhead")
    seconds = alternate({"deadhead --help": case(deadhead, "--help"), "python": case(sys.executable, "-c", "")}, 9)
    target("seconds for --help", seconds["deadhead --help"], at_most=0.3)


if __name__ == "__main__":
    main()
