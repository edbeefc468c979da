"""pods.collect: find dead pods, delete them in batches, and see them gone."""

from deadhead.actions import CollectParams
from deadhead.kube.objects import POD, Obj, Resource
from deadhead.outcomes import Verdict
from deadhead.policy import Pods
from deadhead.surveys import pod_survey
from workers.chain import Chain, Next, step
from workers.removal import Judge, await_gone, remove
from workers.run import Run
from workers.sweep import Address, by_name, by_names, handed, sweep


@step("pods.find", attempts=8, backoff="1s")
def find(run: Run) -> Next:
    survey, pods = pod_survey(run.policy), run.params(CollectParams).pods or ()
    if run.event.name:
        return by_name(run, survey, otherwise="it is not dead")
    if named := handed(run) or [Address(POD.api_version, POD.kind, each.namespace, each.name) for each in pods]:
        return by_names(run, named, lambda *_: survey, find)
    return sweep(run, [survey], delete)


@step("pods.delete", attempts=8, backoff="1s")
def delete(run: Run) -> Next:
    return remove(run, _judge(run))


@step("pods.verify", attempts=8, backoff="1s")
def verify(run: Run) -> Next:
    return await_gone(run, (run.policy.pods or Pods()).stuck_after, escalate=_judge(run))


Chain("pods.collect", find, delete, verify)


def _judge(run: Run) -> Judge:
    survey = pod_survey(run.policy)

    def judge(_resource: Resource, pod: Obj) -> Verdict | None:
        return survey.judge(pod, run.now())

    return judge
