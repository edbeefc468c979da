"""For `doctor`: asks each of Kyma's services about a runtime that does not exist."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from deadhead.features.contract import Probe
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.database import Database
from deadhead.features.shoots.kyma.provisioner import Provisioner, Unknown
from deadhead.features.shoots.kyma.records import Target
from deadhead.schema.policy import Policy

NOBODY = "00000000-0000-0000-0000-000000000000"


def probes(policy: Policy) -> Iterator[Probe]:
    if not (kyma := policy.shoots and policy.shoots.kyma):
        return
    if kyma.database_url:
        look_up = partial(Database(kyma.database_url, kyma).instances, [NOBODY], "")
        yield Probe("broker database", "shoots.kyma.databaseUrl and the database's password", look_up)
    if kyma.broker_url:
        use = partial(_use, Broker(kyma.broker_url, kyma), looks_up=not kyma.database_url)
        yield Probe("broker", "shoots.kyma.brokerUrl and the credentials beside it", use)
    if kyma.provisioner_url:
        yield Probe("provisioner", "shoots.kyma.provisionerUrl", partial(_ask, Provisioner(kyma.provisioner_url, kyma)))


def _use(broker: Broker, looks_up: bool) -> None:
    if looks_up:
        broker.instances([NOBODY], "")
    broker.progress(Target(id=NOBODY, operation=NOBODY))


def _ask(provisioner: Provisioner) -> None:
    with suppress(Unknown):
        provisioner.last_operation(NOBODY, NOBODY)
