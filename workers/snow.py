"""snow.apply and snow.delete: the Snow configs of one EKS Anywhere cluster, on its management cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from deadhead.errors import Gone, InvalidInput, Permanent, Transient
from deadhead.guard import Withheld
from deadhead.kube.objects import SECRET, Obj, Resource, describe, describe_finalizers, terminating
from deadhead.outcomes import Outcome, Verdict
from deadhead.snow.changes import Change, config_change, secret_change
from deadhead.snow.config import Config, load_config
from deadhead.snow.credentials import credentials_secret, read_credentials
from deadhead.snow.devices import Devices
from deadhead.snow.kinds import DATACENTER, IP_POOL
from deadhead.snow.live import clusters_using, find, keep_generated_keys
from deadhead.snow.manifest import Manifest
from deadhead.snow.params import SnowApplyParams
from deadhead.snow.problems import refuse_errors
from deadhead.snow.upgrade import check_upgrade, forbidden_pool_changes
from deadhead.snow.validation import check_config
from deadhead.times import MINUTE
from workers.chain import Chain, Next, Proceed, Rest, step
from workers.removal import Doomed, await_gone, remove
from workers.run import Run

STUCK_AFTER = 2 * MINUTE
SUPERSEDED = "superseded by a later request for this cluster"

patient_step = partial(step, attempts=30, backoff="5s", growth=1)


@patient_step("snow.validate")
def validate(run: Run) -> Next:
    """Whatever can be foreseen to fail does so here, before the first write."""
    config = _config_to_apply(run)
    read_credentials().logins()
    for part in config.parts:
        run.cluster.resource(part.resource.api_version, part.resource.kind)
    for pool in config.pools.values():
        refuse_errors(forbidden_pool_changes(pool, run.cluster.get(IP_POOL, config.namespace, pool.name)))
    return Proceed()


@patient_step("snow.credentials")
def store_credentials(run: Run) -> Next:
    config = _config_to_apply(run)
    wanted = credentials_secret(config.namespace, config.secret_name, read_credentials().secret_data())
    _make(run, secret_change(wanted, run.cluster.get(SECRET, config.namespace, config.secret_name)))
    return Proceed()


@patient_step("snow.upgrade-check")
def check(run: Run) -> Next:
    config = _config_to_apply(run)
    keep_generated_keys(run.cluster, config)
    run.findings.details["upgrade"] = check_upgrade(run.cluster, config).as_json()
    return Proceed()


@patient_step("snow.configs")
def apply_configs(run: Run) -> Next:
    config = _config_to_apply(run)
    keep_generated_keys(run.cluster, config)
    if config.keyless:
        _import_default_key(run, config)
    for part in config.parts:
        _make(run, config_change(part, config.namespace, run.cluster.get(part.resource, config.namespace, part.name)))
    return Proceed()


Chain("snow.apply", validate, store_credentials, check, apply_configs)


@patient_step("snow.find")
def find_configs(run: Run) -> Next:
    config, doomed = _stored_config(run, superseded_once="arrived"), []
    parts: list[Manifest[Any]] = [*config.machines.values(), *filter(None, [config.datacenter])]
    if not parts:
        raise InvalidInput(f"the manifests hold none of the Snow configs that {config.cluster} refers to")
    for part in parts:
        if obj := find(run.cluster, part.resource, config.namespace, part.name):
            doomed.append(Doomed(part.resource, obj, _unused(run)).stored())
        else:
            run.report(part.written(config.namespace), Outcome.GONE, "it does not exist")
    for ref in filter(None, [*config.spec.machine_refs().values(), config.spec.datacenter_ref]):
        if ref.name and not any((part.resource.kind, part.name) == (ref.kind, ref.name) for part in parts):
            named = {"kind": ref.kind, "metadata": {"namespace": config.namespace, "name": ref.name}}
            run.report(named, Outcome.KEPT, "the manifests hold no such Snow config")
    run.data.update(doomed=doomed, leaving=[], refused=[])
    return Proceed() if doomed else Rest()


@patient_step("snow.remove")
def remove_configs(run: Run) -> Next:
    try:
        return remove(run, partial(_judge, run), in_order=True, reread=True)
    except Transient:
        run.data["refused"] += _failed(run)[:-1]  # The last one is tried again.
        raise


@patient_step("snow.verify")
def verify(run: Run) -> Next:
    return await_gone(run, STUCK_AFTER)


Chain("snow.delete", find_configs, remove_configs, verify)


def _stored_config(run: Run, superseded_once: str) -> Config:
    allowed = run.policy.snow and run.policy.snow.namespaces
    if allowed and run.event.namespace not in allowed:
        raise InvalidInput(f"namespace {run.event.namespace} is not in snow.namespaces")
    if run.ledger.jobs.newer_request(run.job, superseded_once):
        raise Withheld(run.job.result(Outcome.KEPT, SUPERSEDED))
    config = load_config(run.ledger.shelves.manifests.get(run.event.params["manifests"]))
    refuse_errors(config.misreadings())
    if (config.namespace, config.name) != (run.event.namespace, run.event.name):
        raise InvalidInput(f"the manifests are those of another Cluster, {config.namespace}/{config.name}")
    return config


def _config_to_apply(run: Run) -> Config:
    config = _stored_config(run, superseded_once="started")
    refuse_errors(check_config(config))
    return config


def _make(run: Run, change: Change) -> None:
    live, why = change.live, Verdict(False, "snow.apply", change.reason)
    if live and terminating(live):
        raise Transient(f"{describe(live)} is being deleted; {describe_finalizers(live)}")
    if live and not change.patch:
        run.report(live, Outcome.DONE, "unchanged")
        return
    with _past_a_dry_run(run):
        if live:
            changed = run.guard.patch(run.cluster, change.resource, live, change.patch, why)
            run.report(changed, Outcome.DONE, f"configured: {change.reason}")
            return
        try:
            run.report(run.guard.create(run.cluster, change.resource, change.wanted, why), Outcome.DONE, "created")
        except Gone:
            raise Permanent(f"namespace {run.event.namespace} does not exist") from None


def _import_default_key(run: Run, config: Config) -> None:
    devices, public_key = Devices(read_credentials()), run.params(SnowApplyParams).ssh_public_key
    places = dict.fromkeys(
        (address, each.spec.ssh_key_name) for each in config.keyless for address in each.spec.devices
    )
    missing = [(address, name) for address, name in places if not devices.at(address).has_key(name)]
    run.findings.details["defaultKey"] = {"missing": len(missing), "present": len(places) - len(missing)}
    for address, name in missing:
        if not (public_key or run.guard.dry_run):
            raise Permanent(f"device {address} lacks the key {name}: set sshKeyName, or send params.sshPublicKey")
        key = {"apiVersion": "ec2", "kind": "KeyPair", "metadata": {"name": f"{name}@{address}"}}
        why = Verdict(False, "snow.default-key", "the device lacks the cluster's default SSH key")
        with _past_a_dry_run(run):
            run.guard.import_key(run.cluster, key, why, devices.at(address), name, public_key or "")
            run.report(key, Outcome.DONE, "imported")


@contextmanager
def _past_a_dry_run(run: Run) -> Iterator[None]:
    """A dry run goes on to show every write. A pause ends the pass."""
    try:
        yield
    except Withheld as stop:
        if stop.result.outcome is Outcome.HELD:
            raise
        run.findings.add(stop.result)


def _judge(run: Run, resource: Resource, obj: Obj) -> Verdict:
    if users := clusters_using(run.cluster, obj):
        return Verdict(False, "snow.in-use", f"still used by {', '.join(f'Cluster {name}' for name in users)}")
    if resource.kind == DATACENTER.kind and (refused := run.data["refused"] + _failed(run)):
        return Verdict(False, "snow.order", f"machine config {refused[0]} has to go first, and could not be deleted")
    if run.ledger.jobs.newer_request(run.job, "arrived"):  # Asked last, as close to the deletion as can be.
        return Verdict(False, "snow.superseded", SUPERSEDED)
    return _unused(run)


def _unused(run: Run) -> Verdict:
    return Verdict(True, "snow.delete", f"a config of {run.event.name} that no Cluster refers to")


def _failed(run: Run) -> list[str | None]:
    return [result.name for result in run.findings.results.values() if result.outcome is Outcome.FAILED]
