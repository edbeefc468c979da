"""Lets `deadhead doctor` try each of Kyma's services, by asking about a runtime that does not exist."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from deadhead.features.contract import ServiceCheck
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.database import Database
from deadhead.features.shoots.kyma.provisioner import Provisioner, UnknownToProvisioner
from deadhead.features.shoots.kyma.records import KymaTarget
from deadhead.schema.policy import Policy

_NIL_ID = "00000000-0000-0000-0000-000000000000"
"""A well-formed id that no runtime, instance, operation or account has."""


def probes(policy: Policy) -> Iterator[ServiceCheck]:
    """Yield one harmless check for each service that the policy sets up."""
    kyma = policy.shoots.kyma if policy.shoots else None
    if not kyma:
        return
    if kyma.database_url:
        call = partial(Database(kyma.database_url, kyma).instances, runtime_ids=[_NIL_ID], shoot_name="")
        yield ServiceCheck("broker database", "shoots.kyma.databaseUrl and the database's password", call)
    if kyma.broker_url:
        probe_broker = partial(_probe_broker, Broker(kyma.broker_url, kyma), with_lookup=not kyma.database_url)
        yield ServiceCheck("broker", "shoots.kyma.brokerUrl and the credentials beside it", probe_broker)
    if kyma.provisioner_url:
        probe_provisioner = partial(_probe_provisioner, Provisioner(kyma.provisioner_url, kyma))
        yield ServiceCheck("provisioner", "shoots.kyma.provisionerUrl", probe_provisioner)


def _probe_broker(broker: Broker, with_lookup: bool) -> None:
    """Try the Open Service Broker API and, `with_lookup`, the list of runtimes. They may take different tokens."""
    if with_lookup:
        broker.instances(runtime_ids=[_NIL_ID], shoot_name="")
    # For an unknown instance this returns a status, and does not raise.
    broker.progress(KymaTarget(id=_NIL_ID, operation=_NIL_ID))


def _probe_provisioner(provisioner: Provisioner) -> None:
    # A query overwrites the tenant of the runtime that it names. This one names no runtime, and so changes nothing.
    with suppress(UnknownToProvisioner):
        provisioner.last_operation(_NIL_ID, tenant=_NIL_ID)
