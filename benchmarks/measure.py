"""What the benchmarks share. Each module here has a `main()`, and runs as `python -m benchmarks.NAME`."""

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
    with (
        TemporaryDirectory(prefix="deadhead-bench-") as folder,
        ControlPlane(Path(folder), controllers=controllers) as plane,
    ):
        yield plane


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_megabytes_of(command: Sequence[object], env: Mapping[str, str]) -> float:
    """Through a small process, since Linux counts a parent's size in the peak of its child."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, command)], env=env, capture_output=True, check=True)
    return int(done.stdout) * 1024 / 1e6


def alternate(cases: dict[str, Callable[[], float]], rounds: int = 3, unit: str = "s") -> dict[str, float]:
    """The median of what each case returns. They take turns, so that noise hits all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            samples[name].append(case())
    for name, values in samples.items():
        each = ", ".join(f"{value:.3g}" for value in values)
        print(f"  {name}: median {statistics.median(values):.3g} {unit} ({each})", flush=True)
    return {name: statistics.median(values) for name, values in samples.items()}


def percentile(samples: Sequence[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


def target(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    """Prints a figure beside what it must reach."""
    met = value <= at_most if at_most is not None else value >= (at_least or 0)
    bound = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({bound})", flush=True)
