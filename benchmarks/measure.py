"""Starts the sandbox, times cases in turns, and prints figures beside their targets."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from deadhead.sandbox.control_plane import ControlPlane


@contextmanager
def sandbox(*, controllers: bool = False) -> Iterator[ControlPlane]:
    """Run a control plane in a temporary folder. With `controllers`, the controller manager runs too."""
    with (
        TemporaryDirectory(prefix="deadhead-bench-") as folder,
        ControlPlane(Path(folder), controllers=controllers) as plane,
    ):
        yield plane


def timed(work: Callable[[], object]) -> float:
    """Call `work`, and return the seconds that it took."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def milliseconds_per_call(work: Callable[[], object]) -> float:
    """Return the mean time of ten calls, for work that is too quick to time once."""
    calls = 10
    seconds = timed(lambda: [work() for _ in range(calls)])
    return seconds * 1000 / calls


def peak_megabytes_of(command: Sequence[object], env: Mapping[str, str]) -> float:
    """Run `command`, and return its peak memory.

    A small Python process starts the command, since Linux counts a parent's size in the peak of its child.
    """
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, command)], env=env, capture_output=True, check=True)
    kibibytes = int(done.stdout)
    return kibibytes * 1024 / 1e6


def run_in_turns(cases: Mapping[str, Callable[[], float]], rounds: int = 3, unit: str = "s") -> dict[str, float]:
    """Run each case once in each round, and print and return the median of the figures that it returned.

    The cases take turns, so that noise hits all of them alike.
    """
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            samples[name].append(case())
    for name, values in samples.items():
        listed = ", ".join(f"{value:.3g}" for value in values)
        print(f"  {name}: median {statistics.median(values):.3g} {unit} ({listed})", flush=True)
    return {name: statistics.median(values) for name, values in samples.items()}


def percentile(samples: Sequence[float], rank: int) -> float:
    """Return a percentile of the samples. `rank` is from 1 to 99."""
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


def report_target(figure: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    """Print a figure beside its target, and whether it has met it. Give either `at_most` or `at_least`."""
    if at_most is not None:
        is_met = value <= at_most
        bound = f"at most {at_most:g}"
    else:
        is_met = value >= (at_least or 0)
        bound = f"at least {at_least:g}"
    status = "met   " if is_met else "MISSED"
    print(f"{status} {figure}: {value:.3g} ({bound})", flush=True)
