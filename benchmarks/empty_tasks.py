"""The baseline of `shoots`: a Celery app with Deadhead's pool and events, whose task does nothing."""

import os

from celery import Celery

app = Celery("empty", broker=os.environ.get("DEADHEAD_REDIS_URL"))
app.conf.update(worker_pool="threads", worker_concurrency=16, worker_send_task_events=True, task_ignore_result=True)
# As in Deadhead. Otherwise a full worker on threads waits up to two seconds before it takes the next message.
app.conf.update(worker_prefetch_multiplier=1, worker_disable_prefetch=True)


@app.task(name="nothing")
def nothing() -> None:
    """Return at once, so that all of the worker's CPU is Celery's own."""
