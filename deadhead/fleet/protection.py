"""What is never deleted, whatever a rule says."""

from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

from deadhead.base.errors import NotServed, Permanent, Transient
from deadhead.base.times import format_time, parse_time
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CRD, POD, Obj, Resource, annotations, describe, dig
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict

KEEP = "deadhead.io/keep"
KEEP_UNTIL = "deadhead.io/keep-until"

_PRECIOUS = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
}
_CLUSTERS = {("core.gardener.cloud", "Shoot"), ("infrastructuremanager.kyma-project.io", "Runtime")}


def _type_of(obj: Obj) -> tuple[str, str]:
    return obj["apiVersion"].rpartition("/")[0], obj["kind"]


def stands_for_a_cluster(obj: Obj) -> bool:
    return _type_of(obj) in _CLUSTERS


def budget_of(obj: Obj) -> str:
    if stands_for_a_cluster(obj):
        return "shoots"
    return "pods" if _type_of(obj) == (POD.group, POD.kind) else "objects"


def objection(policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Why `obj` must stay, going by the object alone."""
    marks, metadata = annotations(obj), obj["metadata"]
    namespace = metadata["name"] if _type_of(obj) == ("", "Namespace") else metadata.get("namespace")
    # Whoever wrote "True" or "yes" did not mean "delete".
    if marks.get(KEEP, "false").strip().lower() != "false":
        return Verdict(False, "protect.keep", f"annotated {KEEP}")
    if namespace and any(fnmatchcase(namespace, each) for each in ("kube-system", *policy.protect.namespaces)):
        return Verdict(False, "protect.namespace", f"namespace {namespace} is protected")
    if _type_of(obj) in _PRECIOUS and obj["kind"] not in policy.protect.allow_kinds:
        return Verdict(False, "protect.kind", f"a {obj['kind']} is kept unless protect.allowKinds names it")
    if stands_for_a_cluster(obj) and action != "shoot.retire":
        return Verdict(False, "protect.kind", f"only shoot.retire deletes a {obj['kind']}")
    if KEEP_UNTIL in marks:
        until = parse_time(marks[KEEP_UNTIL])
        if until is None:
            problem = f"{KEEP_UNTIL} is {marks[KEEP_UNTIL]!r:.60}, not a time such as 2030-01-31T18:00:00Z"
            return Verdict(False, "protect.keep-until", problem)
        if now < until:
            return Verdict(False, "protect.keep-until", f"annotated {KEEP_UNTIL} {format_time(until)}", until)
    return None


def protected(verdict: Verdict | None, policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """A rule's verdict, overruled where protection applies."""
    if verdict is None or not (verdict.delete or verdict.due):
        return verdict
    return objection(policy, action, obj, now) or verdict


def contents(cluster: Cluster, holder: Obj) -> list[Obj]:
    """The metadata of everything that would go with a Namespace or CRD. Fails unless the answer is complete."""
    name = holder["metadata"]["name"]
    if _type_of(holder) == ("", "Namespace"):
        discovery = cluster.discovery(fresh=True)
        if discovery.broken:
            raise Transient(f"cannot tell what namespace {name} holds: {'; '.join(discovery.broken.values())}")
        places = [(each, name) for each in discovery.preferred("list", "delete") if each.namespaced]
    elif _type_of(holder) == (CRD.group, CRD.kind):
        places = [(each, None) for each in _served_by(cluster.get(CRD, None, name))]
    else:
        return []

    def read(place: tuple[Resource, str | None]) -> list[Obj]:
        try:
            return list(cluster.list(*place, metadata_only=True))
        except NotServed as error:
            raise Transient(f"cannot tell what {describe(holder)} holds: {error}") from None
        except Permanent as error:
            raise Permanent(f"cannot tell what {describe(holder)} holds: {error}", error.status) from None

    with ThreadPoolExecutor(8) as pool:
        return [obj for found in pool.map(read, places) for obj in found]


def _served_by(definition: Obj | None) -> list[Resource]:
    if definition is None:
        return []
    spec = definition["spec"]
    served = [version["name"] for version in spec["versions"] if version.get("served")]
    if not served:
        raise Permanent(f"cannot tell what {describe(definition)} holds: it serves no version")
    kind, plural = dig(spec, "names", "kind"), dig(spec, "names", "plural")
    return [Resource(f"{spec['group']}/{served[0]}", kind, plural, spec["scope"] == "Namespaced")]


def cascade_objection(policy: Policy, cluster: Cluster, holder: Obj, now: float) -> Verdict | None:
    """Why a Namespace or CRD must stay for the sake of something inside it."""
    for obj in contents(cluster, holder):
        if found := objection(policy, "", obj, now):
            return Verdict(False, "protect.cascade", f"it holds {describe(obj)}: {found.reason}", found.due)
    return None
