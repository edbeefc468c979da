"""Decides which of an environment's orphans are deleted, once for all of them and again just before each."""

from deadhead.errors import Permanent, Transient
from deadhead.guard import Withheld
from deadhead.kube.objects import CRD, Obj, Resource, describe, describe_finalizers, terminating
from deadhead.outcomes import Outcome, Verdict
from deadhead.protection import contents, objection
from deadhead.tanka.desired import defined_by, is_a
from deadhead.tanka.order import apply_order
from deadhead.tanka.orphans import Rule, dependants, holds_others, is_mass_deletion
from deadhead.tanka.search import Found, owners_above, search
from workers.chain import Next
from workers.desired_states import SUPERSEDED, desired_state, limits, options, refusal, superseded
from workers.removal import Doomed, remove
from workers.run import Run


class Pruning:
    def __init__(self, run: Run) -> None:
        self.run, self.options = run, options(run)
        desired, self.discovery = desired_state(run)
        self.rule = Rule(desired, limits(run), self.options.everywhere)
        self.going: set[str] = set(run.data.get("going", ()))
        """The UIDs of the doomed, and of what the garbage collector will take with them."""
        self.owning: dict[str, Obj] = {}
        """The UIDs of those that own something that must stay, directly or not, each with one such object."""

    def find(self) -> list[Doomed]:
        """The doomed, in the order of their deletion. Every other orphan is reported, with why it stays."""
        run, found = self.run, self._search()
        run.findings.errors += [f"incomplete: {gap}" for gap in sorted(found.gaps)]
        run.findings.details["searched"] = True
        doomed = sorted(self._orphans(found), key=lambda each: apply_order(each.obj), reverse=True)
        self.going = {each.obj["metadata"]["uid"] for each in doomed if not holds_others(each.obj)}
        doomed = [each for each in doomed if not holds_others(each.obj) or self._may_go_with_its_contents(each.obj)]
        # What this job has only just created says nothing about how much of the environment is lost.
        size = self.rule.size(obj for _, obj in found.labelled) - run.data.get("created", 0)
        if is_mass_deletion(len(doomed), size) and not self.options.allow_mass_delete:
            for each in doomed:
                run.report(each.obj, Outcome.KEPT, "an orphan, kept without --allow-mass-delete")
            problem = f"{len(doomed):,} of the environment's {size:,} objects would be deleted, which is over half"
            raise refusal(run, f"nothing is pruned: {problem}; check the manifests, or give --allow-mass-delete")
        return doomed

    def show(self, doomed: list[Doomed]) -> None:
        """The dry run. The guard has the last word on each."""
        for each in doomed:
            try:
                self.run.guard.vet(self.run.cluster, each.obj, each.why)
            except Withheld as stop:
                self.run.findings.add(stop.result)
        self.run.findings.details["asOf"] = self.run.job.number

    def delete(self) -> Next:
        if self.run.data.get("doomed") and not superseded(self.run):
            self._search()  # The job may have waited, and an orphan shows no sign of having become an owner.
        return remove(self.run, self._judge_again, in_order=True, reread=True)

    def _search(self) -> Found:
        cluster = self.run.cluster
        found = search(cluster, self.discovery, self.rule.desired, self.rule.limits)
        undesired = [(obj, verdict) for _, obj in found.labelled if (verdict := self.rule.judge(obj))]
        if self.run.data.get("doomed") or any(verdict.delete for _, verdict in undesired):
            staying = [*found.desired, *(obj for obj, _ in undesired if self._protection(obj))]
            self.owning = owners_above(cluster, self.discovery, staying)
        return found

    def _protection(self, obj: Obj) -> Verdict | None:
        return objection(self.run.policy, self.run.event.action, obj, self.run.now())

    def _ownership(self, obj: Obj) -> Verdict | None:
        if not (owned := self.owning.get(obj["metadata"]["uid"])):
            return None
        why = "protected" if self.rule.judge(owned) else "desired"
        return Verdict(False, "tanka.owns", f"it would take with it {describe(owned)}, which is {why}")

    def _judge_again(self, _resource: Resource, obj: Obj) -> Verdict | None:
        if superseded(self.run):
            return Verdict(False, "tanka.superseded", SUPERSEDED)
        verdict = self.rule.judge(obj)
        if not verdict or not verdict.delete:
            return verdict
        if ownership := self._ownership(obj):
            return ownership
        if holds_others(obj):
            inside = contents(self.run.cluster, obj)
            # By now the rest has had its turn. Whatever of it is still here and not leaving was kept.
            leaving = self.going & {each["metadata"].get("uid") for each in inside if terminating(each)}
            return self._desired_inside(obj) or self.rule.stranger_inside(inside, leaving, self.going) or verdict
        return verdict

    def _orphans(self, found: Found) -> list[Doomed]:
        run, doomed = self.run, []
        known = {obj["metadata"].get("uid") for obj in found.desired}
        shown = None if self.options.uids is None else set(self.options.uids)
        for resource, obj in found.labelled:
            uid = obj["metadata"]["uid"]
            if uid in known or not (verdict := self.rule.judge(obj)):
                continue
            if not verdict.delete:
                run.report(obj, Outcome.KEPT, verdict.reason)
            elif terminating(obj):
                run.report(obj, Outcome.DELETING, f"an orphan that is being deleted; {describe_finalizers(obj)}")
            elif obstacle := self._protection(obj) or self._ownership(obj):
                run.report(obj, Outcome.KEPT, obstacle.reason)
            elif shown is not None and uid not in shown:
                run.report(obj, Outcome.KEPT, "an orphan that was not in the confirmed plan")
            else:
                doomed.append(Doomed(resource, obj, verdict))
        return doomed

    def _may_go_with_its_contents(self, holder: Obj) -> bool:
        run = self.run
        try:
            found = self._desired_inside(holder)
            if not found:
                inside = contents(run.cluster, holder)
                found = self.rule.stranger_inside(inside, self.going, ())
                self.going |= dependants(inside, self.going)
        except (Transient, Permanent) as error:
            run.findings.errors.append(f"incomplete: {error}")
            found = Verdict(False, "tanka.holds", str(error))
        if found:
            run.report(holder, Outcome.KEPT, found.reason)
        return not found

    def _desired_inside(self, holder: Obj) -> Verdict | None:
        definition = self.run.cluster.get(CRD, None, holder["metadata"]["name"]) if is_a(CRD, holder) else None
        return self.rule.desired_inside(holder, defined_by(definition) if definition else None)
