"""Starts a control plane with the messy cluster, to look at by hand: `python -m tests.messy`."""

import argparse
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from deadhead.sandbox.control_plane import ControlPlane
from tests.messy import plant_messy_cluster


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.messy", description=__doc__)
    parser.add_argument("--broken-api", action="store_true", help="add an APIService whose Service is gone")
    arguments = parser.parse_args()

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)

    with suppress(KeyboardInterrupt), TemporaryDirectory() as folder, ControlPlane(Path(folder) / "plane") as plane:
        planted = plant_messy_cluster(plane, Path(folder), broken_api=arguments.broken_api)
        counts = Counter(entry.label for entry in planted)
        print("Planted:", ", ".join(f"{count} {label}" for label, count in counts.items()))
        print(f"export KUBECONFIG={plane.kubeconfig}")
        print("Press Ctrl-C to stop the cluster.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
