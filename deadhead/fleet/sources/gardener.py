"""Gardener's shoots, reached with short-lived credentials that the garden issues."""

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
from deadhead.kube.untrusted import context_in
from deadhead.schema.policy.discover import GardenerShoots


class ShootLister(ObjectLister):
    def __init__(self, source: str, settings: GardenerShoots, hub: Cluster, rate: float | None, admin: bool) -> None:
        super().__init__(hub, SHOOT, settings.namespaces, settings.selector)
        self._source, self._rate, self._role = source, rate, "Admin" if admin else "Viewer"

    def name_of(self, obj: Obj) -> str:
        return f"{self._source}.{obj['metadata']['namespace']}.{obj['metadata']['name']}"

    def place_of(self, name: str) -> tuple[str, str]:
        return name.partition(".")[2].partition(".")[::2]

    def member(self, obj: Obj) -> Member:
        name, metadata, operation = self.name_of(obj), obj["metadata"], dig(obj, "status", "lastOperation") or {}
        member = partial(Member, name, metadata["uid"], created=metadata["creationTimestamp"])
        # The garden issues credentials for a hibernated shoot too, though nothing would answer them.
        if dig(obj, "spec", "hibernation", "enabled") or dig(obj, "status", "hibernated"):
            return member("asleep", "its shoot is hibernated")
        if operation.get("type") == "Create" and operation.get("state") != "Succeeded":
            return member("pending", "its shoot is being created")
        issue = partial(self._issue, name, f"{SHOOT.path_of(obj)}/{self._role.lower()}kubeconfig")
        return member(connect=partial(Cluster.with_issued, name, issue, self._rate))

    def _issue(self, name: str, path: str) -> tuple[Context, float]:
        request = {"apiVersion": "authentication.gardener.cloud/v1alpha1", "kind": f"{self._role}KubeconfigRequest"}
        try:
            reply = self.hub.request_credentials(path, request | {"spec": {"expirationSeconds": int(HOUR)}}, TIMEOUT)
            data = base64.b64decode(dig(reply, "status", "kubeconfig") or "")
            context = context_in(read_config(Path(name), data), name)
        except (DeadheadError, ValueError) as error:
            raise Transient(f"no credentials for cluster {name}: {error}") from None
        # The garden may shorten their life in silence.
        expires = parse_time(dig(reply, "status", "expirationTimestamp"))
        return context, expires - (self.hub.time() or time.time()) if expires else HOUR
