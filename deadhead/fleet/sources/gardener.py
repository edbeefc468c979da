"""Discovers Gardener's shoots, and reaches them with short-lived credentials that the garden issues."""

import base64
import time
from functools import partial
from pathlib import Path

from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.times import HOUR, parse_time
from deadhead.fleet.sources import Member
from deadhead.fleet.sources.objects import TIMEOUT, ObjectLister
from deadhead.kube.cluster import Cluster
from deadhead.kube.kubeconfig import Context, read_config
from deadhead.kube.objects import SHOOT, Obj, dig
from deadhead.kube.untrusted import vetted_context
from deadhead.schema.policy.discover import GardenerShoots


class ShootLister(ObjectLister):
    """The `Lister` of a `gardener` source. Each shoot is a member named `SOURCE.NAMESPACE.SHOOT`."""

    def __init__(self, source: str, settings: GardenerShoots, hub: Cluster, rate: float | None, admin: bool) -> None:
        """With `admin`, ask the garden for credentials that can write. Otherwise ask for a viewer's."""
        super().__init__(hub, SHOOT, settings.namespaces, settings.selector)
        self._source = source
        self._rate = rate
        self._role = "Admin" if admin else "Viewer"

    def name_of(self, obj: Obj) -> str:
        return f"{self._source}.{obj['metadata']['namespace']}.{obj['metadata']['name']}"

    def locate(self, member_name: str) -> tuple[str, str]:
        _, _, namespace_and_name = member_name.partition(".")
        namespace, _, name = namespace_and_name.partition(".")
        return namespace, name

    def member(self, obj: Obj) -> Member:
        name = self.name_of(obj)
        uid = obj["metadata"]["uid"]
        created = obj["metadata"]["creationTimestamp"]

        # The garden issues credentials for a hibernated shoot too, though nothing would answer them.
        if dig(obj, "spec", "hibernation", "enabled") or dig(obj, "status", "hibernated"):
            return Member(name, uid, "asleep", "its shoot is hibernated", created)
        operation = dig(obj, "status", "lastOperation") or {}
        if operation.get("type") == "Create" and operation.get("state") != "Succeeded":
            return Member(name, uid, "pending", "its shoot is being created", created)

        subresource_path = f"{SHOOT.path_of(obj)}/{self._role.lower()}kubeconfig"
        issue = partial(self._request_credentials, name, subresource_path)
        return Member(
            name, uid, created=created, connect=partial(Cluster.with_issued_credentials, name, issue, self._rate)
        )

    def _request_credentials(self, name: str, subresource_path: str) -> tuple[Context, float]:
        """Ask the garden for a shoot's kubeconfig. Return its context, and the seconds for which it is valid."""
        request = {
            "apiVersion": "authentication.gardener.cloud/v1alpha1",
            "kind": f"{self._role}KubeconfigRequest",
            "spec": {"expirationSeconds": int(HOUR)},
        }
        try:
            reply = self.hub.request_credentials(subresource_path, request, TIMEOUT)
            kubeconfig = base64.b64decode(dig(reply, "status", "kubeconfig") or "")
            context = vetted_context(read_config(Path(name), kubeconfig), name)
        except (DeadheadError, ValueError) as error:
            raise Transient(f"no credentials for cluster {name}: {error}") from None

        # The garden may grant less time than was asked for, and shows that only in the expiry.
        expires_at = parse_time(dig(reply, "status", "expirationTimestamp"))
        if not expires_at:
            return context, HOUR
        garden_now = self.hub.server_time() or time.time()
        return context, expires_at - garden_now
