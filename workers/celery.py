"""The Celery app that `celery -A workers` finds: one task for each step, and the one public task."""

import gc
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from celery import Celery, Task, chain, signals
from celery.exceptions import Ignore, Retry
from kombu import Exchange, Queue

from deadhead.base.errors import ClaimLost, DeadheadError, InvalidInput
from deadhead.base.local_secrets import FLOWER_USER, flower_has_own_login, flower_password
from deadhead.base.logs import configure_logging, log
from deadhead.base.settings import Settings
from deadhead.base.text import printable
from deadhead.fleet.snapshot import follow_policy
from deadhead.ledger.migrations import open_and_migrate
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.scheduler import celery_queue
from deadhead.monitoring.health import process_name
from deadhead.operations.job_contents import label_of
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.compat import SUBMIT, broker_settings, skip_to
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime, execute
from workers.engine.health import Health

T = TypeVar("T")

settings, chains = Settings(), Chains(CHAINS)
QUEUE = celery_queue(settings.group)
SUBMIT_QUEUE = "deadhead"
"""Other Celery apps send their events here."""


def _or_exit(make: Callable[[], T]) -> T:
    try:
        return make()
    except DeadheadError as error:
        print(f"deadhead: {printable(error)}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InvalidInput) else 1) from None


def _give_flower_a_login() -> None:
    """Make Flower ask for the generated password, unless the user has said how Flower is to be protected."""
    login_in_flags = any(re.match(r"--(basic[-_])?auth=.", argument) for argument in sys.argv)
    open_on_purpose = os.environ.get("FLOWER_UNAUTHENTICATED_API", "").lower() in ("true", "1")
    if flower_has_own_login() or login_in_flags or open_on_purpose:
        return
    password = flower_password()
    os.environ["FLOWER_BASIC_AUTH"] = f"{FLOWER_USER}:{password.value}"
    print(f"Flower's user is {FLOWER_USER}, and its password is in {password.file}", file=sys.stderr)


def _refuse_to_fork() -> None:
    # Celery cannot tell `--pool prefork` from its own default, and would use threads without a word.
    if any(re.fullmatch(r"(--pool=|-P)?(prefork|processes)", argument) for argument in sys.argv):
        raise InvalidInput(
            "the prefork pool is not supported, as a worker's steps share its connections and leases: "
            "leave out --pool, and start more workers to use more cores"
        )


# Celery lets these outrank its settings, and on a shared host they belong to another app.
for _name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
    os.environ.pop(f"CELERY_{_name}", None)

# Flower's own defaults are every interface, no login, and buttons that start tasks.
os.environ.setdefault("FLOWER_ADDRESS", "127.0.0.1")
os.environ.setdefault("FLOWER_READ_ONLY", "true")
os.environ.setdefault("FLOWER_TASKS_COLUMNS", "name,state,args,result,retries,received,worker,exception")
if "flower" in sys.argv:
    _or_exit(_give_flower_a_login)

_or_exit(_refuse_to_fork)

app = Celery("deadhead")
app.conf.update(
    _or_exit(lambda: broker_settings(settings.required_redis_url())),
    task_default_queue=QUEUE,
    task_queues=[Queue(name, Exchange(name), name) for name in ([QUEUE] if settings.group else [QUEUE, SUBMIT_QUEUE])],
    task_routes={SUBMIT: {"queue": SUBMIT_QUEUE}},
    worker_pool="threads",
    worker_concurrency=16,
    # The job record brings back lost work, so a message is acknowledged early and no result is stored.
    task_acks_late=False,
    task_ignore_result=True,
    worker_prefetch_multiplier=1,
    # A full worker must leave a message to one with a free slot. It is woken by the event that ends a task,
    # which a command's lone worker does not send.
    worker_disable_prefetch=not settings.group,
    worker_send_task_events=not settings.group,
    worker_redirect_stdouts=False,
    broker_pool_limit=64,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
)


def _check_step_names(policy: Policy) -> None:
    for name in policy.retries.keys() - chains.steps.keys():
        raise InvalidInput(f"retries.{name}: no step has that name ({nearest(name, sorted(chains.steps))})")


@cache
def runtime() -> Runtime:
    return Runtime(follow_policy(_check_step_names), open_and_migrate(settings.required_redis_url()), chains)


# No job record stands behind this message yet, so it is acknowledged late.
@app.task(name=SUBMIT, bind=True, acks_late=True)
def submit(task: Task, event: object) -> str:
    """The way in for other Celery apps. It only appends to the stream, where the event is checked."""
    ledger = runtime().ledger
    text = event if isinstance(event, str) else json.dumps(event, default=str)
    event_id = ledger.stream.append_unchecked(text, "celery")
    ledger.reports.alias(task.request.id, event_id)  # The task's id is all that its sender has.
    return event_id


def _register(step: str) -> None:
    def run(task: Task, _object: str, job_id: str, claim: str) -> str:
        try:
            ending = execute(runtime(), step, job_id, claim)
        except ClaimLost:
            raise Ignore from None
        if failure := ending.failure:
            if failure.in_celery:
                time.sleep(failure.delay or 0)  # A countdown would be a moment by this host's clock.
                raise task.retry(exc=failure.error, countdown=0)
            raise failure.error if failure.delay is None else Retry(exc=failure.error, when=failure.delay)
        skip_to(task, ending.next_step)
        return ending.summary

    app.task(name=step, bind=True, max_retries=None, throws=(DeadheadError,))(run)


def send(job: Job) -> None:
    try:
        steps = chains.remaining(job)
    except KeyError:  # Its lease runs out, and a newer worker takes it.
        log.error("this version lacks the job's step: upgrade Deadhead", job=job.id, step=job.progress.step)
        return
    arguments = label_of(job), job.id, job.lease.claim
    first, *rest = (app.signature(step.name, arguments, immutable=True) for step in steps)
    chain(first.set(retries=job.progress.attempts), *rest).apply_async()


@signals.setup_logging.connect
def _log_our_way(**_: Any) -> None:
    configure_logging()


@signals.worker_init.connect
def _prepare(sender: Any, **_: Any) -> None:
    process = _or_exit(runtime)
    if sender.hostname.startswith("celery@"):  # The default would give all workers on a host one name.
        sender.hostname = process_name("deadhead")
    policy = process.snapshot.policy
    worker = Heartbeat(
        name=sender.hostname, slots=sender.concurrency, policy=policy.digest, mode=policy.mode, group=settings.group
    )
    dispatcher = Dispatcher(process, worker, send)
    if not settings.group:
        _or_exit(lambda: Health(process, worker, dispatcher, QUEUE)).attach(app)

    def ready(**_: Any) -> None:
        gc.freeze()  # What was loaded stays for good, and collections during a long list need not walk it.
        # Celery's loop gives up the GIL often for each message, and waits this long for it beside a busy thread.
        sys.setswitchinterval(0.0005)
        process.clusters.start(meet=not settings.group)
        dispatcher.start()
        log.info("worker ready", **worker.model_dump(include={"name", "slots", "policy", "mode", "health"}))

    def gone(**_: Any) -> None:
        with suppress(DeadheadError):
            process.ledger.processes.sign_off(worker.name)

    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: dispatcher.stop(), weak=False)
    signals.worker_shutdown.connect(gone, weak=False)


for _step in chains.steps:
    _register(_step)
