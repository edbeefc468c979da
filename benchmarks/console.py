"""Measures the console's pages at 100,000 object records, for on-call and for one of forty owners.

The baseline is reading every record from Redis once, which a search, a count or another order would take without the
catalogue. The ledger is filled directly, so only Redis and the API run.
"""

import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.measure import report_target, run_in_turns, timed
from deadhead.base.processes import Process, free_port, python
from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Place, RecordedPlan
from deadhead.operations import objects
from deadhead.sandbox.redis_server import RedisServer
from tests.api import TOKEN_SUFFIX, client_at, write_tokens_file

SIZE = 100_000
GRANTS = {"on-call": {"can": ["read", "postpone"]}, "owner": {"can": ["read", "postpone"], "owners": ["team-7"]}}
PAGES = ("/", "/upcoming", "/objects?q=preview-77", "/objects?sort=name", "/objects?sort=savings&offset=90000")
BASELINE = "reading every record"


def main() -> None:
    with TemporaryDirectory(prefix="deadhead-bench-") as name, ExitStack() as stack:
        folder = Path(name)
        redis = stack.enter_context(RedisServer(folder / "redis"))
        ledger = Ledger.open(redis.url)
        _plant(ledger)

        (folder / "deadhead.yaml").write_text("{ttl: {}, owners: {from: ['label:team']}}")
        env = {
            "DEADHEAD_POLICY": str(folder / "deadhead.yaml"),
            "DEADHEAD_REDIS_URL": redis.url,
            "DEADHEAD_API_TOKENS_FILE": str(write_tokens_file(folder / "tokens.json", GRANTS)),
        }
        port = free_port()
        api = stack.enter_context(Process("api", python("producers", "api", "--port", port), folder / "api.log", env))
        api.wait_until(lambda: "api ready" in api.output())

        cases: dict[str, Callable[[], float]] = {
            BASELINE: lambda: 1000 * timed(lambda: deque(objects.records(ledger, objects.Query()), maxlen=0))
        }
        for caller in GRANTS:
            http = stack.enter_context(client_at(port))
            http.post("/sign-in", data={"token": caller + TOKEN_SUFFIX})
            cases |= {f"{caller} {page}": partial(_milliseconds_for, http, page) for page in PAGES}

        megabytes_before = _megabytes_of(api)
        print(f"  the first page, which fills the catalogue: {_milliseconds_for(http, '/'):.0f} ms")
        print(f"  the API has grown by {_megabytes_of(api) - megabytes_before:.0f} MB")
        medians = run_in_turns(cases, rounds=5, unit="ms")
        baseline = medians.pop(BASELINE)
        report_target("the slowest page, over reading every record", max(medians.values()) / baseline, at_most=0.25)


def _milliseconds_for(http: httpx.Client, page: str) -> float:
    return 1000 * timed(lambda: http.get(page).raise_for_status())


def _megabytes_of(process: Process) -> float:
    [line] = [line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if line.startswith("VmRSS")]
    return int(line.split()[1]) / 1024


def _plant(ledger: Ledger) -> None:
    chance = random.Random(1)
    now = int(time.time())
    transitions = {}
    for number in range(SIZE):
        place = Place(
            f"{number:036}", "default", "object.expire", "v1", "ConfigMap", f"ns-{number % 5000}", f"preview-{number}"
        )
        due = now + chance.randrange(DAY, 9 * DAY)
        freed = {"storageBytes": chance.randrange(2**36)} if number % 5 == 0 else {}
        plan = RecordedPlan(ObjectState.SCHEDULED, "rule previews gives it 9d", "previews", due, freed=freed)
        record = ObjectRecord(place, look=due, owner=f"team-{number % 40}", plan=plan)
        transitions[place.uid] = lambda _stored, _now, record=record: record
    ledger.objects.change(transitions)


if __name__ == "__main__":
    main()
