"""The chains `snow.apply` and `snow.delete`: the Snow configs of one EKS Anywhere cluster, on its management cluster.

Both are requests, whose manifests are stored in Redis. Each step of an apply, and the first of a delete, loads the
manifests again and gives way if a later request has superseded this one.

`snow.apply` validates the file, stores the devices' credentials, reports whether an upgrade is needed, and writes the
configs that differ. `snow.delete` deletes the machine configs and then the datacenter config, unless a live Cluster
still refers to them. It leaves the pools and the Secret.
"""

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
from deadhead.features.snow.config import ClusterConfig, load_config
from deadhead.features.snow.credentials import credentials_secret, read_credentials
from deadhead.features.snow.devices import Devices
from deadhead.features.snow.kinds import DATACENTER, IP_POOL
from deadhead.features.snow.live import clusters_using, get_if_installed, keep_generated_keys
from deadhead.features.snow.manifest import TypedManifest
from deadhead.features.snow.problems import raise_if_errors
from deadhead.features.snow.upgrade import check_upgrade, forbidden_pool_changes
from deadhead.features.snow.validation import check_config
from deadhead.kube.objects import SECRET, Obj, Resource, describe, describe_finalizers, terminating
from deadhead.safety.batch import Batch
from deadhead.schema.fields import StepData
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.snow import SnowApplyParams
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import nothing_leaving, nothing_to_delete
from workers.deletion.delete import delete_candidates
from workers.deletion.verify import wait_until_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import Step, ends_if_denied, step
from workers.guard import WriteDenied, services

STUCK_AFTER = 2 * MINUTE
"""A config that is still there this many seconds after its deletion is stuck."""
SUPERSEDED = "superseded by a later request for this cluster"

retrying_step = partial(step, attempts=30, backoff="5s", growth=1)
"""Declares a step that is tried 30 times, 5 s apart. The numbers deliberately match EKS Anywhere's Snow provider."""

ApplyWork = Callable[[Context[StepData], ClusterConfig], None]
"""What one step of `snow.apply` does with the valid cluster file."""


class ConfigBatch(Batch):
    """What the steps of `snow.delete` leave for each other."""

    refused: list[str | None] = Field(default=[])
    """The names of the configs that earlier attempts could not delete."""


def applying_step(name: str) -> Callable[[ApplyWork], Step[StepData]]:
    """Declare a step of `snow.apply`. Before its work, it validates the file again or gives way to a later request."""

    def declare(work: ApplyWork) -> Step[StepData]:
        @retrying_step(name, StepData)
        @ends_if_denied
        def run(ctx: Context[StepData]) -> Next:
            config = _load_config_unless_superseded(ctx, deleting=False)
            if isinstance(config, Done):
                return config
            raise_if_errors(check_config(config))
            _supersede_earlier_requests(ctx, deleting=False)
            work(ctx, config)
            return Continue()

        return run

    return declare


@applying_step("snow.validate")
def validate(ctx: Context[StepData], config: ClusterConfig) -> None:
    """Fail now, before the first write, for whatever can be foreseen to fail."""
    # The credentials must parse, the cluster must serve every kind, and no pool may change.
    read_credentials().logins()
    for manifest in config.snow_objects:
        ctx.cluster.resource(manifest.resource.api_version, manifest.resource.kind)
    for pool in config.pools.values():
        live_pool = ctx.cluster.get(IP_POOL, config.namespace, pool.name)
        raise_if_errors(forbidden_pool_changes(pool, live_pool))


@applying_step("snow.credentials")
def store_credentials(ctx: Context[StepData], config: ClusterConfig) -> None:
    """Write the Secret from the worker's own two files, so that the credentials never pass through Redis."""
    wanted = credentials_secret(config.namespace, config.secret_name, read_credentials().secret_data())
    live = ctx.cluster.get(SECRET, config.namespace, config.secret_name)
    _write_change(ctx, secret_change(wanted, live))


@applying_step("snow.upgrade-check")
def report_upgrade(ctx: Context[StepData], config: ClusterConfig) -> None:
    """Put what `deadhead snow diff` would find into the job's details, before the configs are changed."""
    keep_generated_keys(ctx.cluster, config)
    ctx.findings.details["upgrade"] = check_upgrade(ctx.cluster, config).as_json()


@applying_step("snow.configs")
def apply_configs(ctx: Context[StepData], config: ClusterConfig) -> None:
    """Import the default SSH key where it is needed, and write the Snow objects that differ."""
    keep_generated_keys(ctx.cluster, config)
    if config.machines_with_default_key:
        _import_default_key(ctx, config)
    for manifest in config.snow_objects:
        live = ctx.cluster.get(manifest.resource, config.namespace, manifest.name)
        _write_change(ctx, config_change(manifest, config.namespace, live))


APPLY = Chain("snow.apply", validate, store_credentials, report_upgrade, apply_configs)


@retrying_step("snow.find", ConfigBatch)
def find_configs(ctx: Context[ConfigBatch]) -> Next:
    """Make a candidate of each config that exists: first the machine configs, and then the datacenter config."""
    config = _load_config_unless_superseded(ctx, deleting=True)
    if isinstance(config, Done):
        return config
    manifests: list[TypedManifest[Any]] = list(config.machines.values())
    if config.datacenter:
        manifests.append(config.datacenter)
    if not manifests:
        raise InvalidInput(f"the manifests hold none of the Snow configs that {config.cluster} refers to")
    _supersede_earlier_requests(ctx, deleting=True)

    # A job that has come back to this step has already reported what it had deleted until then.
    already_reported = {
        candidate.place
        for candidate in ctx.data.candidates
        if ctx.guard.was_deleted_by_an_earlier_attempt(candidate.uid)
    }
    ctx.data = ConfigBatch(leaving=[], refused=[])
    for manifest in manifests:
        live = get_if_installed(ctx.cluster, manifest.resource, config.namespace, manifest.name)
        if live:
            # Whether a Cluster uses the config is asked in the next step, just before the deletion.
            ctx.data.candidates.append(ctx.candidate(manifest.resource, live, _deletion_verdict(ctx)))
        elif (manifest.resource, config.namespace, manifest.name) not in already_reported:
            ctx.report(manifest.to_object(config.namespace), Outcome.GONE, "it does not exist")
    _report_configs_not_sent(ctx, config, manifests)
    return Continue()


@retrying_step("snow.remove", ConfigBatch)
def remove_configs(ctx: Context[ConfigBatch]) -> Next:
    """Delete the candidates one by one, and judge each just before."""
    try:
        return delete_candidates(ctx, partial(_judge, ctx), in_order=True, reread=True)
    except Transient:
        # The last failure is this passing one, and its config is tried again. The next attempt must know the others.
        ctx.data.refused += _failed_names(ctx)[:-1]
        raise


@retrying_step("snow.verify", ConfigBatch, only_observes=True)
def verify(ctx: Context[ConfigBatch]) -> Next:
    return wait_until_gone(ctx, STUCK_AFTER)


DELETE = Chain("snow.delete", find_configs, remove_configs.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving))


def _load_config_unless_superseded(ctx: Context[StepData], *, deleting: bool) -> ClusterConfig | Done:
    """Load the request's cluster file, or end the job if a later request has superseded it.

    No sender is trusted, so the policy must allow the namespace, and the file must be about the event's Cluster.
    """
    allowed_namespaces = switched_on(ctx.policy.snow).namespaces
    if allowed_namespaces and not matches(ctx.event.namespace or "", allowed_namespaces):
        raise InvalidInput(f"namespace {ctx.event.namespace} is not in snow.namespaces")
    if ctx.request.superseded(deleting=deleting):
        return ctx.done(Outcome.KEPT, SUPERSEDED)
    config = load_config(ctx.manifests.get(ctx.request.digest))
    raise_if_errors(config.parse_problems())
    if (config.namespace, config.name) != (ctx.event.namespace, ctx.event.name):
        raise InvalidInput(f"the manifests are those of another Cluster, {config.namespace}/{config.name}")
    return config


def _supersede_earlier_requests(ctx: Context[StepData], *, deleting: bool) -> None:
    """Record this request as the newest that was acted on, unless it is a dry run.

    Call this only once the request's file has passed its checks: a faulty file must not supersede a sound request.
    """
    if not ctx.guard.dry_run:
        ctx.request.mark_acted_on(absent=deleting)


def _write_change(ctx: Context[StepData], change: Change) -> None:
    """Create or patch one object if it needs that, and report its result."""
    live = change.live
    if live and terminating(live):
        raise Transient(f"{describe(live)} is being deleted; {describe_finalizers(live)}")
    if live and not change.patch:
        ctx.report(live, Outcome.DONE, UNCHANGED)
        return

    verdict = Verdict(delete=False, rule="snow.apply", reason=change.reason)
    with _continue_if_dry_run(ctx):
        if live:
            patched = ctx.guard.patch(ctx.cluster, change.resource, live, change.patch, verdict)
            ctx.report(patched, Outcome.DONE, f"configured: {change.reason}")
            return
        try:
            created = ctx.guard.create(ctx.cluster, change.resource, change.wanted, verdict)
            ctx.report(created, Outcome.DONE, "created")
        except Gone:
            raise Permanent(f"namespace {ctx.event.namespace} does not exist") from None


def _import_default_key(ctx: Context[StepData], config: ClusterConfig) -> None:
    """Import the sender's public key on each device that lacks the cluster's default key."""
    devices = Devices(read_credentials())
    public_key = ctx.params(SnowApplyParams).ssh_public_key
    # Several machine configs may need the same key on the same device.
    needed = dict.fromkeys(
        (address, machine.spec.ssh_key_name)
        for machine in config.machines_with_default_key
        for address in machine.spec.devices
    )
    missing = [(address, key_name) for address, key_name in needed if not devices.at(address).has_key(key_name)]
    # The command learns from a dry run's counts whether it has to send a key.
    ctx.findings.details["defaultKey"] = {"missing": len(missing), "present": len(needed) - len(missing)}

    verdict = Verdict(delete=False, rule="snow.default-key", reason="the device lacks the cluster's default SSH key")
    for address, key_name in missing:
        if not public_key and not ctx.guard.dry_run:
            raise Permanent(f"device {address} lacks the key {key_name}: set sshKeyName, or send params.sshPublicKey")
        # Results and audit records are about objects, so the key is described as one.
        key_pair = {"apiVersion": "ec2", "kind": "KeyPair", "metadata": {"name": f"{key_name}@{address}"}}
        with _continue_if_dry_run(ctx):
            device = devices.at(address)
            services.import_key(ctx.guard, ctx.cluster, key_pair, verdict, device, key_name, public_key or "")
            ctx.report(key_pair, Outcome.DONE, "imported")


@contextmanager
def _continue_if_dry_run(ctx: Context[StepData]) -> Iterator[None]:
    """Report a write that a dry run denies and go on, so that every write is shown. A held write ends the step."""
    try:
        yield
    except WriteDenied as denial:
        if denial.result.outcome is Outcome.HELD:
            raise
        ctx.findings.add(denial.result)


def _report_configs_not_sent(ctx: Context[ConfigBatch], config: ClusterConfig, sent: list[TypedManifest[Any]]) -> None:
    """Report as kept each config that the Cluster refers to, and that is not among the request's manifests."""
    sent_names = {(manifest.resource.kind, manifest.name) for manifest in sent}
    for ref in (*config.spec.machine_refs().values(), config.spec.datacenter_ref):
        if ref and ref.name and (ref.kind, ref.name) not in sent_names:
            obj = {"kind": ref.kind, "metadata": {"namespace": config.namespace, "name": ref.name}}
            ctx.report(obj, Outcome.KEPT, "the manifests hold no such Snow config")


def _judge(ctx: Context[ConfigBatch], resource: Resource, obj: Obj) -> Verdict:
    """Judge one config just before its deletion. The list of Clusters is evidence, so the verdict states its age."""
    read_at = time.monotonic()
    cluster_names = clusters_using(ctx.cluster, obj)
    if cluster_names:
        users = ", ".join(f"Cluster {name}" for name in cluster_names)
        return Verdict(delete=False, rule="snow.in-use", reason=f"still used by {users}")

    if resource.kind == DATACENTER.kind:
        undeleted = ctx.data.refused + _failed_names(ctx)
        if undeleted:
            reason = f"machine config {undeleted[0]} has to go first, and could not be deleted"
            return Verdict(delete=False, rule="snow.order", reason=reason)

    # This is asked last, as close to the deletion as can be.
    if ctx.request.superseded(deleting=True):
        return Verdict(delete=False, rule="snow.superseded", reason=SUPERSEDED)
    return replace(_deletion_verdict(ctx), read_at=read_at)


def _deletion_verdict(ctx: Context[ConfigBatch]) -> Verdict:
    return Verdict(delete=True, rule="snow.delete", reason=f"a config of {ctx.event.name} that no Cluster refers to")


def _failed_names(ctx: Context[ConfigBatch]) -> list[str | None]:
    """Name the configs whose deletion has failed in this attempt, in order."""
    return [result.name for result in ctx.findings.results.values() if result.outcome is Outcome.FAILED]
