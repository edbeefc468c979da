"""Stands in for the controllers of Jobs and CronJobs."""

import time

from deadhead.base.times import format_time
from tests.messy.controllers.kubelet import pod
from tests.messy.history import DAY, FAILED, RUN_DAYS, RUNNING, SUCCEEDED, History, ago, condition, scheduled_at
from tests.messy.manifests import obj, suffix


def run_job(site, job, history):
    name = job["metadata"]["name"]
    template = job["spec"]["template"]
    has_ended = history.pods in (SUCCEEDED, FAILED)
    finalizers = None if has_ended else ["batch.kubernetes.io/job-tracking"]
    metadata = {"labels": template["metadata"]["labels"], "owner": job, "finalizers": finalizers}
    site.add(pod(f"{name}-{suffix(name)}", template["spec"], history, **metadata))

    ended = history.days - RUN_DAYS
    status = {"startTime": ago(history.days), "ready": 0, "terminating": 0, "uncountedTerminatedPods": {}}
    if history.pods == SUCCEEDED:
        reason = ("CompletionsReached", "Reached expected number of succeeded pods")
        conditions = [condition(kind, True, ended, *reason) for kind in ("SuccessCriteriaMet", "Complete")]
        status |= {"succeeded": 1, "completionTime": ago(ended), "conditions": conditions}
    elif history.pods == FAILED:
        reason = ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
        conditions = [condition(kind, True, ended, *reason) for kind in ("FailureTarget", "Failed")]
        status |= {"failed": 1, "conditions": conditions}
    else:
        status |= {"active": 1, "ready": int(history.pods == RUNNING)}
    site.set_status(job, status)


def run_cron_job(site, cron_job, history):
    status = {}
    for days, outcome in history.runs:
        moment = scheduled_at(days)
        status["lastScheduleTime"] = format_time(moment)
        if outcome == SUCCEEDED:
            status["lastSuccessfulTime"] = format_time(moment + RUN_DAYS * DAY)
            if cron_job["spec"]["successfulJobsHistoryLimit"] == 0:
                continue
        name = f"{cron_job['metadata']['name']}-{int(moment // 60)}"
        annotations = {"batch.kubernetes.io/cronjob-scheduled-timestamp": format_time(moment)}
        spec = cron_job["spec"]["jobTemplate"]["spec"]
        run = History((time.time() - moment) / DAY, outcome)
        site.add(obj("Job", name, annotations=annotations, owner=cron_job, spec=spec, history=run))
    site.set_status(cron_job, status)
