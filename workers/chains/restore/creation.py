"""Creates one object of a restore from its backup, or in a dry run finds out whether that would work."""

from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from deadhead.base.errors import Conflict, DeadheadError, Gone, NotServed, Permanent
from deadhead.base.text import counted
from deadhead.base.times import DAY, format_time
from deadhead.fleet.redaction import redact_refusal
from deadhead.kube.helm.releases import is_release
from deadhead.kube.mark_keys import KEEP_UNTIL, RESTORED_FROM
from deadhead.kube.objects import CLAIM, CRD, NAMESPACE, POD, Obj, Resource, controller, created_at, is_a, terminating
from deadhead.kube.provenance import OUR_FIELD_MANAGER, FormerObject, managed_fields, restored_from
from deadhead.operations.restore import FROM_A_BACKUP
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.managers import release_recorded_by
from deadhead.safety.protection import EXPIRE
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome, Verdict
from workers.chains.restore.claims import reconnect_claim
from workers.chains.restore.manifests import restorable
from workers.chains.restore.plan import Item, Plan
from workers.chains.restore.refusals import explain_refusal, lacks_its_role
from workers.chains.restore.releases import LaterReleases
from workers.engine.context import Context

KEEP_RESTORED_FOR = DAY
"""The seconds for which a restored object is kept if it had expired. It is still expired, and would go again."""
_CLOCK_SLACK = 2
"""Seconds by which an object's creation may seem earlier than it was, as the server notes whole seconds."""


class Creation(NamedTuple):
    """What has come of one object. `Creator.create` returns it."""

    outcome: Outcome
    reason: str
    new_uid: str = ""
    """The object's new UID, if this restore has made it. In a dry run, it is the former one."""
    may_pass: bool = False
    """The failure may be over in a moment, as when the object's CRD is not served yet."""


_EXISTS = Creation(Outcome.KEPT, "an object of that name exists, and is left as it is")


class Creator:
    """Creates the objects of one run of the step, which makes it."""

    def __init__(
        self, ctx: Context[StepData], plan: Plan, made_holders: list[tuple[str, str]], tried_before: set[str]
    ) -> None:
        """Prepare to create objects. The kind and name of each new Namespace and CRD are added to `made_holders`.

        `tried_before` has the former UIDs of the objects whose creation has failed in a way that may pass.
        """
        self._ctx = ctx
        self._plan = plan
        self._made_holders = made_holders
        self._tried_before = tried_before
        self._later_releases = LaterReleases(ctx.cluster, plan)
        self._is_terminating = cache(self._namespace_is_terminating)

    def create(self, item: Item, saved: Obj) -> Creation:
        """Create the object unless its name is taken. Raise Transient if the server's answer decides nothing."""
        if release := self._later_releases.in_the_way_of(item, saved):
            return Creation(Outcome.KEPT, f"a Helm release named {release} exists, and is left as it is")
        if is_release(saved):
            reason = "restored as its objects and records, each of which has its own result"
            return Creation(Outcome.DONE, f"dry run: would be {reason}" if self._ctx.guard.dry_run else reason)

        manifest, differences = restorable(saved)
        self._mark_its_origin(item, saved, manifest)
        try:
            creation = self._create(item, saved, manifest, differences)
        except Conflict as error:  # Its volume has just changed, or Kubernetes has just made the default account.
            return Creation(Outcome.FAILED, str(error), may_pass=True)
        except (Permanent, Gone) as error:
            # The object's CRD, or a pod's account, may have been restored a moment ago and not be ready for use yet.
            may_pass = isinstance(error, NotServed) or is_a(POD, manifest)
            return Creation(Outcome.FAILED, explain_refusal(self._ctx, manifest, error), may_pass=may_pass)
        if creation.new_uid and item.saved.kind in (NAMESPACE.kind, CRD.kind):
            self._made_holders.append((item.saved.kind, item.saved.name))
        return creation

    def _create(self, item: Item, saved: Obj, manifest: Obj, differences: list[str]) -> Creation:
        ctx = self._ctx
        namespace = item.saved.namespace
        if namespace and self._is_terminating(namespace):
            return Creation(Outcome.FAILED, "its Namespace is still being deleted: try again once that has gone")
        if self._is_left_to_its_controller(item, saved):
            reference = controller(saved) or {}
            return Creation(Outcome.KEPT, f"it is left to its controller, {reference['kind']} {reference['name']}")

        resource = self._resource_of(item)
        existing = self._find(resource, item) if resource else None
        completes_default_account = comes_with_a_namespace(saved) and self._has_made_namespace(namespace)
        if existing and terminating(existing):
            return Creation(Outcome.FAILED, "it is still being deleted: try again once it has gone")
        if existing and not completes_default_account and not self._is_from_an_earlier_try(item, existing):
            return _EXISTS

        if is_a(CLAIM, manifest):
            differences = [*differences, *reconnect_claim(ctx, self._plan, manifest, item.uid)]
        reason = "; ".join([self._origin_of(item), *differences, *self._keep_for_a_day(item, manifest)])
        if ctx.guard.dry_run or not resource:
            is_free = not resource or self._try_without_creating(resource, item, manifest)
            return Creation(Outcome.DONE, reason, new_uid=item.uid) if is_free else _EXISTS

        verdict = Verdict(delete=False, rule="restore", reason=reason)
        if existing and completes_default_account:
            # Kubernetes has just made this account for the restored Namespace, so nobody's work is overwritten.
            existing = ctx.guard.patch(ctx.cluster, resource, existing, manifest, verdict)
        try:
            created = existing or ctx.guard.create(ctx.cluster, resource, manifest, verdict)
        except Conflict:
            if completes_default_account:
                raise
            return _EXISTS
        return Creation(Outcome.DONE, reason, created["metadata"]["uid"])

    def _resource_of(self, item: Item) -> Resource | None:
        """Look up the object's resource. Return None in a dry run that would first have made the object's CRD."""
        try:
            return self._ctx.cluster.resource(item.saved.api_version, item.saved.kind)
        except NotServed:
            if self._ctx.guard.dry_run and any(kind == CRD.kind for kind, _ in self._made_holders):
                return None
            raise

    def _find(self, resource: Resource, item: Item) -> Obj | None:
        """Return the metadata of the object that has the name now. Without a right to look, creating it will tell."""
        with suppress(Permanent):
            return self._ctx.cluster.find(resource, item.saved.namespace, item.saved.name, metadata_only=True)
        return None

    def _namespace_is_terminating(self, name: str) -> bool:
        with suppress(Permanent):
            namespace = self._ctx.cluster.find(NAMESPACE, None, name, metadata_only=True)
            return bool(namespace and terminating(namespace))
        return False

    def _has_made_namespace(self, name: str | None) -> bool:
        return (NAMESPACE.kind, name) in self._made_holders

    def _is_left_to_its_controller(self, item: Item, saved: Obj) -> bool:
        """Tell whether the object's controller comes back too, and would make another one beside it.

        That is so for pods, and for whatever has a generated name. A controller finds any other object by its name.
        """
        reference = controller(saved)
        if not (item.went_along and reference and self._plan.has_uid(reference["uid"])):
            return False
        return is_a(POD, saved) or (bool(saved["metadata"].get("generateName")) and not is_a(CLAIM, saved))

    def _is_from_an_earlier_try(self, item: Item, existing: Obj) -> bool:
        """Tell whether this job has created the object, in a try whose answer or whose worker was lost."""
        job = self._ctx.job
        if not (item.uid in self._tried_before or job.memory.interrupted):
            return False
        asked_at = job.origin.at - self._ctx.lag() - _CLOCK_SLACK
        is_new = created_at(existing) >= asked_at
        return is_new and any(entry.get("manager") == OUR_FIELD_MANAGER for entry in managed_fields(existing))

    def _origin_of(self, item: Item) -> str:
        if not item.root:
            return "made anew with no labels, because objects are restored into it and it has no backup"
        origin = FROM_A_BACKUP + item.uid
        if item.root.lost_secrets and not item.went_along:
            origin += f", without {counted(item.root.lost_secrets, 'Secret')} that an earlier release did not save"
        return origin

    def _mark_its_origin(self, item: Item, saved: Obj, manifest: Obj) -> None:
        """Note which object a restored one stands in for. Only `keepNewest` and a release's next restore ask."""
        is_needed = release_recorded_by(saved) or any(rule.keep_newest for rule in self._ctx.policy.expiry_rules)
        earlier = restored_from(saved)
        created = earlier.created if earlier else saved["metadata"].get("creationTimestamp")
        if is_needed and created:
            mark = str(FormerObject(saved["kind"], item.uid, created))
            manifest["metadata"].setdefault("annotations", {})[RESTORED_FROM] = mark

    def _keep_for_a_day(self, item: Item, manifest: Obj) -> list[str]:
        """Mark an object that had expired, unless the mark on its restored Namespace covers it. Say what was done."""
        root = item.root
        if not root or root.action != EXPIRE:
            return []
        if item.went_along and root.object.kind == NAMESPACE.kind and self._has_made_namespace(root.object.name):
            return []
        until = format_time(self._ctx.now() + KEEP_RESTORED_FOR)
        manifest["metadata"].setdefault("annotations", {})[KEEP_UNTIL] = until
        return [f"annotated {KEEP_UNTIL} {until}, so change its expiry before then"]

    def _try_without_creating(self, resource: Resource, item: Item, manifest: Obj) -> bool:
        """Raise the error with which the server would refuse the object. Return False if the object's name is taken."""
        cluster = self._ctx.cluster
        namespace = item.saved.namespace
        # The server can judge no object whose Namespace is missing, so only the right to create it is asked for.
        if self._has_made_namespace(namespace):
            if not cluster.may_create(resource, namespace):
                raise Permanent(f"Deadhead's account may not create {resource} in {namespace}", 403)
            return True
        try:
            redact_refusal(partial(cluster.dry_run_create, resource, manifest), manifest, cluster)
        except Conflict:
            return False
        except (Permanent, Gone) as error:
            if not self._lacks_only_what_comes_first(manifest, error):
                raise
        return True

    def _lacks_only_what_comes_first(self, manifest: Obj, error: DeadheadError) -> bool:
        """Tell whether a dry run has refused a binding or a pod for want of a role or an account of this restore."""
        if lacks_its_role(manifest, error):
            return self._plan.has(manifest["roleRef"]["kind"], manifest["roleRef"]["name"])
        if is_a(POD, manifest) and "service account" in str(error):
            return self._plan.has("ServiceAccount", manifest["spec"].get("serviceAccountName"))
        return False
