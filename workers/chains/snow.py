"""snow.apply and snow.delete: the Snow configs of one EKS Anywhere cluster, on its management cluster."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from deadhead.base.errors import Gone, InvalidInput, Permanent, Transient
from deadhead.base.patterns import matches
from deadhead.base.times import MINUTE
from deadhead.features.snow.changes import UNCHANGED, Change, config_change, secret_change
from deadhead.features.snow.config import Config, load_config
from deadhead.features.snow.credentials import credentials_secret, read_credentials
from deadhead.features.snow.devices import Devices
from deadhead.features.snow.kinds import DATACENTER, IP_POOL
from deadhead.features.snow.live import clusters_using, find, keep_generated_keys
from deadhead.features.snow.manifest import Manifest
from deadhead.features.snow.problems import refuse_errors
from deadhead.features.snow.upgrade import check_upgrade, forbidden_pool_changes
from deadhead.features.snow.validation import check_config
from deadhead.kube.objects import SECRET, Obj, Resource, describe, describe_finalizers, terminating
from deadhead.safety.batch import Batch
from deadhead.schema.fields import StepData
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.snow import SnowApplyParams
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import nothing_leaving, nothing_to_delete
from workers.deletion.delete import remove
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import Step, ends_if_denied, step
from workers.guard import WriteDenied, services

STUCK_AFTER = 2 * MINUTE
SUPERSEDED = "superseded by a later request for this cluster"

retrying_step = partial(step, attempts=30, backoff="5s", growth=1)


class Removal(Batch):
    refused: list[str | None] = Field(default=[])
    """The names of the configs that could not be deleted."""


def applying_step(name: str) -> Callable[[Callable[[Context[StepData], Config], None]], Step[StepData]]:
    """Each step of snow.apply reads the config again, and gives way to a later request."""

    def run(work: Callable[[Context[StepData], Config], None], ctx: Context[StepData]) -> Next:
        if isinstance(config := _stored_config(ctx, deleting=False), Done):
            return config
        refuse_errors(check_config(config))
        _claim(ctx, absent=False)
        work(ctx, config)
        return Continue()

    return lambda work: retrying_step(name, StepData)(ends_if_denied(partial(run, work)))


@applying_step("snow.validate")
def validate(ctx: Context[StepData], config: Config) -> None:
    """Whatever can be foreseen to fail does so here, before the first write."""
    read_credentials().logins()
    for part in config.parts:
        ctx.cluster.resource(part.resource.api_version, part.resource.kind)
    for pool in config.pools.values():
        refuse_errors(forbidden_pool_changes(pool, ctx.cluster.get(IP_POOL, config.namespace, pool.name)))


@applying_step("snow.credentials")
def store_credentials(ctx: Context[StepData], config: Config) -> None:
    wanted = credentials_secret(config.namespace, config.secret_name, read_credentials().secret_data())
    _make(ctx, secret_change(wanted, ctx.cluster.get(SECRET, config.namespace, config.secret_name)))


@applying_step("snow.upgrade-check")
def check(ctx: Context[StepData], config: Config) -> None:
    keep_generated_keys(ctx.cluster, config)
    ctx.findings.details["upgrade"] = check_upgrade(ctx.cluster, config).as_json()


@applying_step("snow.configs")
def apply_configs(ctx: Context[StepData], config: Config) -> None:
    keep_generated_keys(ctx.cluster, config)
    if config.keyless:
        _import_default_key(ctx, config)
    for part in config.parts:
        _make(ctx, config_change(part, config.namespace, ctx.cluster.get(part.resource, config.namespace, part.name)))


APPLY = Chain("snow.apply", validate, store_credentials, check, apply_configs)


@retrying_step("snow.find", Removal)
def find_configs(ctx: Context[Removal]) -> Next:
    if isinstance(config := _stored_config(ctx, deleting=True), Done):
        return config
    parts: list[Manifest[Any]] = [*config.machines.values(), *filter(None, [config.datacenter])]
    if not parts:
        raise InvalidInput(f"the manifests hold none of the Snow configs that {config.cluster} refers to")
    _claim(ctx, absent=True)
    ctx.data = Removal(leaving=[], refused=[])
    for part in parts:
        if obj := find(ctx.cluster, part.resource, config.namespace, part.name):
            ctx.data.candidates.append(ctx.candidate(part.resource, obj, _unused(ctx)))
        else:
            ctx.report(part.written(config.namespace), Outcome.GONE, "it does not exist")
    for ref in filter(None, [*config.spec.machine_refs().values(), config.spec.datacenter_ref]):
        if ref.name and not any((part.resource.kind, part.name) == (ref.kind, ref.name) for part in parts):
            named = {"kind": ref.kind, "metadata": {"namespace": config.namespace, "name": ref.name}}
            ctx.report(named, Outcome.KEPT, "the manifests hold no such Snow config")
    return Continue()


@retrying_step("snow.remove", Removal)
def remove_configs(ctx: Context[Removal]) -> Next:
    try:
        return remove(ctx, partial(_judge, ctx), in_order=True, reread=True)
    except Transient:
        ctx.data.refused += _failed(ctx)[:-1]  # The last one is tried again.
        raise


@retrying_step("snow.verify", Removal, observes=True)
def verify(ctx: Context[Removal]) -> Next:
    return await_gone(ctx, STUCK_AFTER)


DELETE = Chain("snow.delete", find_configs, remove_configs.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving))


def _stored_config(ctx: Context[StepData], *, deleting: bool) -> Config | Done:
    allowed = switched_on(ctx.policy.snow).namespaces
    if allowed and not matches(ctx.event.namespace or "", allowed):
        raise InvalidInput(f"namespace {ctx.event.namespace} is not in snow.namespaces")
    if ctx.request.superseded(deleting=deleting):
        return ctx.done(Outcome.KEPT, SUPERSEDED)
    config = load_config(ctx.blobs.manifests.get(ctx.request.digest))
    refuse_errors(config.misreadings())
    if (config.namespace, config.name) != (ctx.event.namespace, ctx.event.name):
        raise InvalidInput(f"the manifests are those of another Cluster, {config.namespace}/{config.name}")
    return config


def _claim(ctx: Context[StepData], *, absent: bool) -> None:
    """Only once it is known to be sound: a request that is refused must not supersede an earlier one."""
    if not ctx.guard.dry_run:
        ctx.request.claim(absent=absent)


def _make(ctx: Context[StepData], change: Change) -> None:
    live, why = change.live, Verdict(False, "snow.apply", change.reason)
    if live and terminating(live):
        raise Transient(f"{describe(live)} is being deleted; {describe_finalizers(live)}")
    if live and not change.patch:
        ctx.report(live, Outcome.DONE, UNCHANGED)
        return
    with _past_a_dry_run(ctx):
        if live:
            changed = ctx.guard.patch(ctx.cluster, change.resource, live, change.patch, why)
            ctx.report(changed, Outcome.DONE, f"configured: {change.reason}")
            return
        try:
            ctx.report(ctx.guard.create(ctx.cluster, change.resource, change.wanted, why), Outcome.DONE, "created")
        except Gone:
            raise Permanent(f"namespace {ctx.event.namespace} does not exist") from None


def _import_default_key(ctx: Context[StepData], config: Config) -> None:
    devices, public_key = Devices(read_credentials()), ctx.params(SnowApplyParams).ssh_public_key
    places = dict.fromkeys(
        (address, each.spec.ssh_key_name) for each in config.keyless for address in each.spec.devices
    )
    missing = [(address, name) for address, name in places if not devices.at(address).has_key(name)]
    ctx.findings.details["defaultKey"] = {"missing": len(missing), "present": len(places) - len(missing)}
    for address, name in missing:
        if not (public_key or ctx.guard.dry_run):
            raise Permanent(f"device {address} lacks the key {name}: set sshKeyName, or send params.sshPublicKey")
        key = {"apiVersion": "ec2", "kind": "KeyPair", "metadata": {"name": f"{name}@{address}"}}
        why = Verdict(False, "snow.default-key", "the device lacks the cluster's default SSH key")
        with _past_a_dry_run(ctx):
            services.import_key(ctx.guard, ctx.cluster, key, why, devices.at(address), name, public_key or "")
            ctx.report(key, Outcome.DONE, "imported")


@contextmanager
def _past_a_dry_run(ctx: Context[StepData]) -> Iterator[None]:
    """A dry run goes on to show every write. A pause ends the pass."""
    try:
        yield
    except WriteDenied as denial:
        if denial.result.outcome is Outcome.HELD:
            raise
        ctx.findings.add(denial.result)


def _judge(ctx: Context[Removal], resource: Resource, obj: Obj) -> Verdict:
    read_at = time.monotonic()
    if users := clusters_using(ctx.cluster, obj):
        return Verdict(False, "snow.in-use", f"still used by {', '.join(f'Cluster {name}' for name in users)}")
    if resource.kind == DATACENTER.kind and (refused := ctx.data.refused + _failed(ctx)):
        return Verdict(False, "snow.order", f"machine config {refused[0]} has to go first, and could not be deleted")
    if ctx.request.superseded(deleting=True):  # Asked last, as close to the deletion as can be.
        return Verdict(False, "snow.superseded", SUPERSEDED)
    return replace(_unused(ctx), read_at=read_at)


def _unused(ctx: Context[Removal]) -> Verdict:
    return Verdict(True, "snow.delete", f"a config of {ctx.event.name} that no Cluster refers to")


def _failed(ctx: Context[Removal]) -> list[str | None]:
    return [result.name for result in ctx.findings.results.values() if result.outcome is Outcome.FAILED]
