"""pods.collect: find dead pods, delete them in batches, and see them gone."""

from deadhead.actions import CollectParams
from deadhead.kube.objects import POD, Obj, Resource
from deadhead.outcomes import Verdict
from deadhead.policy import Pods
from deadhead.surveys import pod_survey
from workers.chain import Chain, Next, Proceed, Rest, step
from workers.removal import Doomed, Judge, await_gone, remove
from workers.run import Run
from workers.sweep import sweep, triage


@step("pods.find", attempts=8, backoff="1s")
def find(run: Run) -> Next:
    survey, named = pod_survey(run.policy), run.params(CollectParams).pods
    if run.event.name:
        pod = run.read(POD)
        verdict = survey.judge(pod, run.now()) or Verdict(False, "", "it is not dead")
        if not verdict.delete:
            raise run.keep(pod, verdict)
        run.data["doomed"] = [Doomed(POD, pod, verdict).stored()]
    elif named:
        pods = (run.cluster.get(POD, each.namespace, each.name) for each in named if _in_scope(run, each.namespace))
        run.data["doomed"] = [doomed for pod in pods if pod and (doomed := triage(run, survey, pod))]
    else:
        return sweep(run, ((survey, pod) for pod in survey.objects(run.cluster, run.event.namespace)), delete)
    return Proceed() if run.data["doomed"] else Rest()


@step("pods.delete", attempts=8, backoff="1s")
def delete(run: Run) -> Next:
    return remove(run, _judge(run))


@step("pods.verify", attempts=8, backoff="1s")
def verify(run: Run) -> Next:
    return await_gone(run, (run.policy.pods or Pods()).stuck_after, escalate=_judge(run))


Chain("pods.collect", find, delete, verify)


def _in_scope(run: Run, namespace: str) -> bool:
    return run.event.namespace in (None, namespace)


def _judge(run: Run) -> Judge:
    survey = pod_survey(run.policy)

    def judge(_resource: Resource, pod: Obj) -> Verdict | None:
        return survey.judge(pod, run.now())

    return judge
