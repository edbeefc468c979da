"""Runs every offline rule on a cluster file. This opens no connection and resolves no name.

The rules for single objects are in `cluster_rules`, `network_rules` and `machine_rules`. Those that span several
objects are here: references, namespaces, and pools that overlap.
"""

from collections.abc import Container
from typing import NamedTuple

from deadhead.features.snow.addresses import address_order, parse_address
from deadhead.features.snow.cluster_rules import check_cluster, check_name
from deadhead.features.snow.config import ClusterConfig
from deadhead.features.snow.kinds import DATACENTER, IP_POOL, MACHINE_CONFIG
from deadhead.features.snow.machine_rules import INTERFACES_FIELD, check_datacenter, check_machine, check_pool
from deadhead.features.snow.models import Ref
from deadhead.features.snow.network_rules import check_networking
from deadhead.features.snow.problems import Problem, Problems, for_object, one_of, required, under_field, warning
from deadhead.kube.objects import Resource


class _PoolRange(NamedTuple):
    """One range of one pool. Its ends are keys from `address_order`, so that ranges sort by their start."""

    start: tuple[int, int]
    end: tuple[int, int]
    pool: str
    field: str


def check_config(config: ClusterConfig) -> list[Problem]:
    """Return every problem of a cluster file, with the errors before the warnings."""
    problems = list(config.parse_problems())

    # A field that could not be parsed has its error already, and a rule would only report it again as missing.
    # Case is ignored, so that the same goes for a key that was written in the wrong case.
    errors = [problem for problem in problems if not problem.warning]
    unparsed = {(error.object, _dropped_field(error.field).casefold()) for error in errors}
    problems += [problem for problem in _run_rules(config) if not _is_at_or_below(problem, unparsed)]
    return sorted(problems, key=lambda problem: problem.warning)


def _dropped_field(field: str) -> str:
    """Return the field that parsing has dropped for an error in `field`. For an item, that is its whole list."""
    if not field.endswith("]"):
        return field
    list_field, _, _ = field.rpartition("[")
    return list_field


def _is_at_or_below(problem: Problem, fields: Container[tuple[str, str]]) -> bool:
    """Tell whether a problem is about one of `fields`, which are pairs of an object and a field, or inside one."""
    field = problem.field.casefold()
    parents = [field[:position] for position, character in enumerate(field) if character in ".["]
    return any((problem.object, candidate) in fields for candidate in (*parents, field))


def _run_rules(config: ClusterConfig) -> Problems:
    yield from for_object(config.cluster, check_name(config.name))
    yield from _in_spec_of(config.cluster, _check_cluster_spec(config))
    if config.datacenter:
        yield from _in_spec_of(config.datacenter, check_datacenter(config.datacenter.spec))
    for machine in config.machines.values():
        yield from _in_spec_of(machine, check_machine(machine.spec))
        yield from _in_spec_of(machine, _check_pool_refs(config, machine.name))
    for pool in config.pools.values():
        yield from _in_spec_of(pool, check_pool(pool.spec))
    yield from _check_overlaps(config)
    yield from _check_namespace_spelling(config)


def _in_spec_of(manifest: object, problems: Problems) -> Problems:
    return for_object(manifest, under_field("spec", problems))


def _check_cluster_spec(config: ClusterConfig) -> Problems:
    spec = config.spec
    datacenter_names = [config.datacenter.name] if config.datacenter else []
    yield from under_field("datacenterRef", _check_reference(spec.datacenter_ref, DATACENTER, datacenter_names))
    for field, ref in spec.machine_refs().items():
        yield from required(field, ref)
        if ref:
            yield from under_field(field, _check_reference(ref, MACHINE_CONFIG, config.machines))

    yield from check_cluster(spec, self_managed=config.self_managed)
    yield from check_networking(spec)

    etcd_machine = config.machines.get(_etcd_machine_name(config))
    if etcd_machine and not etcd_machine.spec.is_bottlerocket and not spec.eksa_version:
        yield warning("eksaVersion", "is not set, so the external etcd on Ubuntu gets no etcdReleaseURL")


def _check_reference(ref: Ref, resource: Resource, names_in_file: Container[str]) -> Problems:
    yield from one_of("kind", ref.kind, resource.kind)
    yield from required("name", ref.name)
    if ref.kind == resource.kind and ref.name and ref.name not in names_in_file:
        yield Problem("name", f"the file has no {resource.kind} named {ref.name!r:.80}")


def _etcd_machine_name(config: ClusterConfig) -> str:
    """Name the machine config of the external etcd, or return "" if there is none."""
    etcd = config.spec.etcd
    return etcd.machine_group_ref.name if etcd and etcd.machine_group_ref else ""


def _check_pool_refs(config: ClusterConfig, machine_name: str) -> Problems:
    runs_external_etcd = machine_name == _etcd_machine_name(config)
    for index, interface in enumerate(config.machines[machine_name].spec.interfaces):
        field = f"{INTERFACES_FIELD}[{index}]"
        if interface.ip_pool_ref:
            yield from under_field(f"{field}.ipPoolRef", _check_reference(interface.ip_pool_ref, IP_POOL, config.pools))
        if runs_external_etcd and (interface.dhcp or not interface.ip_pool_ref):
            yield Problem(field, "external etcd needs a static address: dhcp false, and an ipPoolRef")


def _check_overlaps(config: ClusterConfig) -> Problems:
    """Warn of each range that overlaps another one, in any pool, or that holds the control plane's address."""
    endpoint = parse_address(config.spec.control_plane.endpoint.host)
    # The ranges come in the order of their starts. So a range overlaps an earlier one just if it overlaps the earlier
    # one that ends last.
    furthest: _PoolRange | None = None
    for current in sorted(_pool_ranges(config)):
        if furthest and current.start <= furthest.end:
            message = f"overlaps {furthest.field} of {furthest.pool}"
            yield Problem(current.field, message, warning=True, object=current.pool)
        if endpoint and current.start <= address_order(endpoint) <= current.end:
            message = f"holds the control plane's address, {endpoint}"
            yield Problem(current.field, message, warning=True, object=current.pool)
        if not furthest or current.end > furthest.end:
            furthest = current


def _pool_ranges(config: ClusterConfig) -> list[_PoolRange]:
    """List the ranges whose two ends are addresses. The others have an error already."""
    ranges = []
    for pool in config.pools.values():
        for index, addresses in enumerate(pool.spec.pools):
            start = parse_address(addresses.ip_start)
            end = parse_address(addresses.ip_end)
            if start and end:
                ranges.append(_PoolRange(address_order(start), address_order(end), str(pool), f"spec.pools[{index}]"))
    return ranges


def _check_namespace_spelling(config: ClusterConfig) -> Problems:
    """Compare the namespaces as they are written. To EKS Anywhere, an absent one differs from `default` here."""
    for manifest in config.snow_objects:
        if manifest.resource != IP_POOL and manifest.metadata.namespace != config.cluster.metadata.namespace:
            message = "must be written as the Cluster's is: in both or in neither"
            yield Problem("metadata.namespace", message, object=str(manifest))
