"""Kyma's services. Each is asked about a runtime that does not exist, with the credentials that the chain uses."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from deadhead.errors import DeadheadError
from deadhead.kyma.broker import Broker
from deadhead.kyma.database import Database
from deadhead.kyma.provisioner import Provisioner, Unknown
from deadhead.kyma.records import Target
from deadhead.policy import Policy
from producers.doctor.findings import Finding

NOBODY = "00000000-0000-0000-0000-000000000000"


def examine_kyma(policy: Policy) -> Iterator[Finding]:
    if not (kyma := policy.shoots and policy.shoots.kyma):
        return
    if database_url := kyma.database_url:
        keys = "databaseUrl and the database's password"
        yield _ask("broker database", keys, lambda: Database(database_url, kyma).instances([NOBODY], ""))
    if kyma.broker_url:
        broker = Broker(kyma.broker_url, kyma)
        yield _ask("broker", "brokerUrl and the credentials beside it", lambda: _use(broker, not database_url))
    if url := kyma.provisioner_url:
        yield _ask("provisioner", "provisionerUrl", lambda: Provisioner(url, kyma).last_operation(NOBODY, NOBODY))


def _use(broker: Broker, looks_up: bool) -> None:
    if looks_up:
        broker.instances([NOBODY], "")
    broker.progress(Target(id=NOBODY, operation=NOBODY))


def _ask(check: str, keys: str, look_up: Callable[[], object]) -> Finding:
    try:
        with suppress(Unknown):
            look_up()
    except DeadheadError as error:
        return Finding("failed", check, str(error), f"check the network, and shoots.kyma.{keys}")
    return Finding("ok", check, "it answers a look-up")
