"""Which resources a cluster serves, and which API groups could not say."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from deadhead.base.errors import DeadheadError, Gone, NotServed, Permanent, Transient
from deadhead.kube.objects import Obj, Resource, dig, group_of

CORE, GROUPS = "/api", "/apis"
READYZ = "/readyz?exclude=etcd&exclude=etcd-readiness&exclude=kms-providers&exclude=shutdown"
"""Without the checks that can fail long after the start, and take nothing out of discovery."""
AGGREGATED = (
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,"
    "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"
)
_ALIASES = {"events.k8s.io": ("",), "extensions": ("apps", "networking.k8s.io")}
"""Groups that serve the very objects of other groups."""
_COMPUTED_GROUPS = ("packages.operators.coreos.com", "subresources.kubevirt.io", "upload.cdi.kubevirt.io")

Fetch = Callable[[str], Obj]


@dataclass
class Discovery:
    resources: list[Resource] = field(default_factory=list)
    """Every version, the preferred one of each group first."""
    broken: dict[str, str] = field(default_factory=dict)
    """The API versions that did not answer, each with the reason."""
    api_versions: set[str] = field(default_factory=set)
    """Every API version that the server has named, also those with no resource."""

    def preferred(self, *verbs: str) -> list[Resource]:
        """One version of each resource that supports all of `verbs`."""
        first: dict[str, Resource] = {}
        for resource in self.resources:
            first.setdefault(str(resource), resource)
        return [resource for resource in first.values() if resource.verbs.issuperset(verbs)]

    def deletable(self) -> list[Resource]:
        """What can be listed and deleted, each kind under one group."""
        served = self.preferred("list", "delete")
        present = {(each.group, each.plural) for each in served}
        return [each for each in served if present.isdisjoint((g, each.plural) for g in _ALIASES.get(each.group, ()))]

    def stored(self) -> list[Resource]:
        """What can be listed and may refer to another object: not Events, and nothing that is computed on request."""
        passing = ("events", "events.events.k8s.io", "componentstatuses")
        return [each for each in self.preferred("list") if str(each) not in passing and not stores_nothing(each.group)]

    def gaps(self) -> list[str]:
        """Why `stored` may lack some."""
        return [problem for version, problem in self.broken.items() if not stores_nothing(group_of(version))]

    def find(self, api_version: str, kind: str) -> Resource:
        for resource in self.resources:
            if (resource.api_version, resource.kind) == (api_version, kind):
                return resource
        if api_version in self.broken:
            raise Transient(self.broken[api_version])
        raise NotServed(f"{kind} is not served in {api_version}", 404)

    def named(self, word: str) -> list[Resource]:
        """The resources that a person may mean by `pod`, `Pods`, `po` or `shoots.core.gardener.cloud`.

        Raises Transient if there are none, and a group that did not answer may have some.
        """
        name, _, group = word.lower().partition(".")
        versions = {(str(each), each.api_version.rpartition("/")[2]) for each in self.resources}

        def in_group(each: Resource) -> bool:
            """Also as `v1.batch`, or by the start of the group's name."""
            version, _, rest = group.partition(".")
            versioned = (str(each), version) in versions and rest == each.group
            return not group or versioned or f"{each.group}.".startswith(f"{group}.")

        served = list(filter(in_group, self.preferred()))
        found = [each for each in served if name in (each.kind.lower(), each.plural)]
        found = (
            [each for each in found if each.group == group] if group in {each.group for each in found} - {""} else found
        )
        found = found or [each for each in served if name in each.aliases]
        down = [problem for version, problem in self.broken.items() if group in ("", group_of(version))]
        if down and not found:
            raise Transient(f"cannot look for {word:.80}: {'; '.join(down)}")
        return found


def stores_nothing(group: str) -> bool:
    """Tell whether an API group computes its answers on request, so that no object can be lost with it."""
    return f".{group}".endswith(".metrics.k8s.io") or group in _COMPUTED_GROUPS


@contextmanager
def readiness_check(cluster: str) -> Iterator[None]:
    """Around a request for READYZ. A server that is starting leaves add-ons' groups out of discovery, without a sign.

    It belongs between CORE and GROUPS: until its authorizer has synced, such a server forbids everything.
    """
    try:
        yield
    except Transient as error:
        if error.status != 500:
            raise
        raise Transient(f"cluster {cluster} is not ready, and may hide some kinds: see its /readyz?verbose") from None
    except (Permanent, Gone):
        pass  # Not every proxy lets it through.


def discover(roots: Mapping[str, Obj], fetch: Fetch) -> Discovery:
    """`roots` has the replies for CORE and GROUPS. `fetch` asks for each group, where those are not aggregated."""
    found = Discovery()
    for root, reply in roots.items():
        if reply.get("kind") == "APIGroupDiscoveryList":
            _read_aggregated(reply, found)
        elif reply.get("kind") in ("APIVersions", "APIGroupList"):
            _read_one_by_one(fetch, root, reply, found)
        else:
            raise Transient(f"{root} did not answer with a list of API groups")
    return found


def _read_aggregated(reply: Obj, found: Discovery) -> None:
    for group in reply.get("items") or ():
        for version in group.get("versions") or ():
            api_version = "/".join(filter(None, (dig(group, "metadata", "name"), version["version"])))
            found.api_versions.add(api_version)
            if version.get("freshness") == "Stale":
                found.broken[api_version] = f"API group {api_version} is unavailable"
                continue
            found.resources += [
                _resource(api_version, kind, each["resource"], each["scope"] == "Namespaced", each)
                for each in version.get("resources") or ()
                if (kind := dig(each, "responseKind", "kind")) and each.get("verbs")
            ]


def _read_one_by_one(fetch: Fetch, root: str, reply: Obj, found: Discovery) -> None:
    def read(api_version: str) -> list[Resource]:
        found.api_versions.add(api_version)
        try:
            listed = fetch(f"{root}/{api_version}").get("resources") or ()
        except DeadheadError as error:
            found.broken[api_version] = f"API group {api_version} is unavailable: {error}"
            return []
        return [
            _resource(api_version, each["kind"], each["name"], each["namespaced"], each)
            for each in listed
            if "/" not in each["name"]
        ]

    with ThreadPoolExecutor(8) as pool:
        for resources in pool.map(read, _api_versions(reply)):
            found.resources += resources


def _resource(api_version: str, kind: str, plural: str, namespaced: bool, entry: Obj) -> Resource:
    aliases = entry.get("singularResource") or entry.get("singularName"), *(entry.get("shortNames") or ())
    verbs = frozenset(entry.get("verbs") or ())
    return Resource(api_version, kind, plural, namespaced, verbs, tuple(filter(None, aliases)))


def _api_versions(reply: Obj) -> Iterator[str]:
    yield from reply.get("versions") or ()
    for group in reply.get("groups") or ():
        versions = [group.get("preferredVersion") or {}, *(group.get("versions") or ())]
        yield from dict.fromkeys(each["groupVersion"] for each in versions if each)
