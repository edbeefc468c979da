"""Every offline rule, at once. This opens no connection and resolves no name."""

from collections.abc import Container

from deadhead.features.snow.addresses import parse_address, position
from deadhead.features.snow.cluster_rules import check_cluster, check_name
from deadhead.features.snow.config import Config
from deadhead.features.snow.kinds import DATACENTER, IP_POOL, MACHINE_CONFIG
from deadhead.features.snow.machine_rules import INTERFACES, check_datacenter, check_machine, check_pool
from deadhead.features.snow.network_rules import check_networking
from deadhead.features.snow.parts import Ref
from deadhead.features.snow.problems import Problem, Problems, about, one_of, required, under, warning
from deadhead.kube.objects import Resource


def check_config(config: Config) -> list[Problem]:
    """Errors first, then warnings."""
    problems = list(config.misreadings())
    # A field that could not be read has its error already, and would only be reported again as missing.
    unread = {(each.object, _holder(each.field).casefold()) for each in problems if not each.warning}
    problems += [each for each in _rules(config) if not _within(each, unread)]
    return sorted(problems, key=lambda problem: problem.warning)


def _holder(field: str) -> str:
    return field.rpartition("[")[0] if field.endswith("]") else field


def _within(problem: Problem, fields: Container[tuple[str, str]]) -> bool:
    field = problem.field.casefold()
    return any((problem.object, field[:end]) in fields for end, mark in enumerate(f"{field}.") if mark in ".[")


def _rules(config: Config) -> Problems:
    yield from about(config.cluster, check_name(config.name))
    yield from about(config.cluster, under("spec", _cluster(config)))
    if config.datacenter:
        yield from about(config.datacenter, under("spec", check_datacenter(config.datacenter.spec)))
    for machine in config.machines.values():
        yield from about(machine, under("spec", check_machine(machine.spec)))
        yield from about(machine, under("spec", _pool_refs(config, machine.name)))
    for pool in config.pools.values():
        yield from about(pool, under("spec", check_pool(pool.spec)))
    yield from _overlaps(config)
    for part in config.parts:
        namespaces = {part.metadata.namespace, config.cluster.metadata.namespace}
        if part.resource != IP_POOL and len(namespaces) > 1:
            message = "must be written as the Cluster's is: in both or in neither"
            yield Problem("metadata.namespace", message, object=str(part))


def _cluster(config: Config) -> Problems:
    spec = config.spec
    datacenters = [config.datacenter.name] if config.datacenter else []
    yield from under("datacenterRef", _reference(spec.datacenter_ref, DATACENTER, datacenters))
    for field, ref in spec.machine_refs().items():
        yield from under(field, _reference(ref, MACHINE_CONFIG, config.machines)) if ref else required(field, ref)
    yield from check_cluster(spec, config.self_managed)
    yield from check_networking(spec)
    etcd = config.machines.get(_etcd_machine(config))
    if etcd and not etcd.spec.bottlerocket and not spec.eksa_version:
        yield warning("eksaVersion", "is not set, so the external etcd on Ubuntu gets no etcdReleaseURL")


def _reference(ref: Ref, resource: Resource, present: Container[str]) -> Problems:
    yield from one_of("kind", ref.kind, resource.kind)
    yield from required("name", ref.name)
    if ref.kind == resource.kind and ref.name and ref.name not in present:
        yield Problem("name", f"the file has no {resource.kind} named {ref.name!r:.80}")


def _etcd_machine(config: Config) -> str:
    etcd = config.spec.etcd
    return etcd.machine_group_ref.name if etcd and etcd.machine_group_ref else ""


def _pool_refs(config: Config, machine: str) -> Problems:
    for index, interface in enumerate(config.machines[machine].spec.interfaces):
        field = f"{INTERFACES}[{index}]"
        if interface.ip_pool_ref:
            yield from under(f"{field}.ipPoolRef", _reference(interface.ip_pool_ref, IP_POOL, config.pools))
        if machine == _etcd_machine(config) and (interface.dhcp or not interface.ip_pool_ref):
            yield Problem(field, "external etcd needs a static address: dhcp false, and an ipPoolRef")


def _overlaps(config: Config) -> Problems:
    ranges = sorted(
        (position(start), position(end), str(pool), f"spec.pools[{index}]")
        for pool in config.pools.values()
        for index, each in enumerate(pool.spec.pools)
        if (start := parse_address(each.ip_start)) and (end := parse_address(each.ip_end))
    )
    endpoint = parse_address(config.spec.control_plane.endpoint.host)
    highest, its_owner = (0, 0), ""
    for first, last, pool, field in ranges:
        if first <= highest:
            yield Problem(field, f"overlaps {its_owner}", warning=True, object=pool)
        if endpoint and first <= position(endpoint) <= last:
            yield Problem(field, f"holds the control plane's address, {endpoint}", warning=True, object=pool)
        if last > highest:
            highest, its_owner = last, f"{field} of {pool}"
