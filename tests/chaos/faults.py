"""The faults of a chaos run. Each is a function of the `Rig`.

A fault starts a wave of work, strikes while the wave is under way, and returns when the cause is over. Only
`exceed_the_budget` has no wave. Unless a comment says otherwise, a sleep here is the length of the fault.
"""

import signal
import time
from contextlib import suppress

from deadhead.base.errors import Gone, Transient
from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.ledger.limits import BUDGETS
from deadhead.ledger.queue.job import LEASE
from deadhead.ledger.queue.scheduler import celery_queue
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from tests.chaos.world import PROD
from tests.proxy import status_reply

QUEUE = celery_queue("")


def kill_workers_inside_a_step(rig):
    rig.amid_a_write(rig.restart_workers, applied=True)


def _strand_messages(rig):
    """Start a wave and stop the workers from consuming, so that the next steps' messages wait in Celery's queue."""
    rig.amid_a_write(lambda: rig.celery.control.cancel_consumer(QUEUE), applied=True)
    # A worker may carry out two commands in either order, so the next must wait for this one.
    inspect = rig.celery.control.inspect(limit=len(rig.workers), timeout=10)

    def all_have_stopped():
        queues_by_worker = inspect.active_queues() or {}
        consumed = {queue["name"] for queues in queues_by_worker.values() for queue in queues}
        return len(queues_by_worker) == len(rig.workers) and QUEUE not in consumed

    wait_for(all_have_stopped, "the workers to stop consuming", 60)
    wait_for(lambda: rig.world.ledger.store.redis.llen(QUEUE), "messages in the queue", 60)


def kill_workers_between_steps(rig):
    _strand_messages(rig)
    rig.restart_workers()


def delete_the_celery_queue(rig):
    _strand_messages(rig)
    rig.world.ledger.store.redis.delete(QUEUE)
    rig.celery.control.add_consumer(QUEUE)


def freeze_a_worker_past_its_lease(rig):
    frozen = rig.dice.choice(rig.workers)
    rig.amid_a_write(lambda: frozen.send(signal.SIGSTOP))
    time.sleep(LEASE + 1)
    frozen.send(signal.SIGCONT)


def kill_the_watcher(rig):
    """Plant a wave while no watcher runs, so that only a fresh list can find it."""
    rig.watcher.kill()
    rig.start_wave()
    rig.watcher.start()


def kill_and_restart_redis(rig):
    rig.amid_a_write(rig.world.redis.kill)
    time.sleep(rig.dice.uniform(0.5, 3))
    rig.world.redis.start()


def wipe_redis(rig):
    """Empty Redis. Deadhead must notice the loss, and hold its deletions until a person resumes."""

    def wipe():
        # The judgement needs the audit log, so it is read in the same transaction that wipes it.
        audit, _ = rig.world.ledger.store.redis.pipeline().xrange("deadhead:audit").flushall().execute()
        rig.world.wiped_audit += [fields for _, fields in audit]

    rig.amid_a_write(wipe)
    rig.world.to_be_told = set()  # What waited to be sent has gone with the rest.
    wait_for(rig.world.ledger.continuity.lost, "the loss to be noticed", 30)
    time.sleep(2)  # Let the writes end that had their permits before the wipe.
    held = rig.world.doomed_left()
    time.sleep(3)  # This is how long the person takes to resume.
    gone = held - rig.world.doomed_left()
    # A shoot goes some time after the write that deletes it, so it may go now with no new write.
    rig.findings += [f"{name} went before `resume`" for name in gone if "-shoot-" not in name]

    # A process may have put back the pause under which the wave was planted. `resume` then lifts that first.
    resumed = rig.world.system.cli("resume")
    if "Deletions are still held" in resumed.stdout:
        resumed = rig.world.system.cli("resume")
    assert resumed.status == 0
    rig.world.request_prune()  # A request lives in Redis alone, so its sender has to repeat it.


def fill_redis(rig):
    """Limit Redis to half of the memory that it uses. A person must still be able to pause and resume."""
    system = rig.world.system
    store = rig.world.ledger.store
    rig.amid_a_write(lambda: store.redis.config_set("maxmemory", store.server(fresh=True).used // 2))
    time.sleep(3)
    if system.cli("pause").status or system.cli("resume").status:
        rig.findings.append("a full Redis cannot be paused and resumed")
    time.sleep(3)
    store.redis.config_set("maxmemory", 0)


def kill_the_master(rig):
    group = rig.world.redis
    old_master = group.master
    rig.amid_a_write(old_master.kill)
    wait_for(lambda: group.master is not old_master, "the failover", 60)
    old_master.start()


def order_a_failover(rig):
    """Have Sentinel replace a live master, which goes on taking writes for a while that its other replica confirms."""
    group = rig.world.redis
    group.await_health()
    old_master = group.master
    rig.amid_a_write(lambda: group.sentinel().execute_command("SENTINEL", "FAILOVER", "ledger"))
    wait_for(lambda: group.master is not old_master, "the failover", 60)


def add_a_worker_that_is_a_day_ahead(rig):
    """Add a worker whose system clock is wrong. The worker stays for the faults that follow."""
    worker = rig.world.system.skewed(DAY, "workers", "worker", "--without-mingle")
    rig.workers.append(worker)
    worker.wait_until(lambda: "worker ready" in worker.output())
    rig.start_wave()


def roll_out_a_policy_that_protects_more(rig):
    """Run old and new workers side by side. The old ones must not delete what only the new policy protects."""
    world = rig.world
    old_workers = list(rig.workers)
    world.write_policy(protect=PROD)
    rig.amid_a_write(lambda: rig.workers.append(world.system.worker()))
    world.bystanders += [world.admin.pod(PROD, f"evidence-{number}", EVICTED) for number in range(20)]
    time.sleep(3)
    for worker in old_workers:
        worker.stop()
        rig.workers.remove(worker)
    rig.workers.append(world.system.worker())


def let_a_cluster_leave_and_return(rig):
    world = rig.world
    rig.amid_a_write(lambda: world.admin.delete(world.enrolment))
    time.sleep(rig.dice.uniform(0.5, 5))
    world.enrol_member()


def cut_off_the_owner(rig):
    """Make the owner's webhook fail. The messages must arrive later, and no warning may count before it has arrived."""
    rig.world.owner.intercept = lambda _: rig.dice.choice([CLOSE_CONNECTION, Reply(503)])
    rig.start_wave()
    time.sleep(8)
    rig.world.owner.intercept = lambda _: None


def exceed_the_budget(rig):
    """Plant one more object for each budget, which Deadhead must not delete.

    The waves before have spent the budgets exactly, so any charge that a fault lost or doubled shows here.
    """
    world = rig.world
    tripped = world.ledger.limits.breakers()
    if tripped:
        rig.findings.append(f"a budget was overcharged: {tripped}")
    surplus = world.plant_surplus()
    with suppress(Transient):
        wait_for(lambda: len(world.ledger.limits.breakers()) == len(surplus), "the breakers to trip", 30)

    # Remove the surplus before resuming. If an object is gone already, Deadhead has deleted it.
    for obj in surplus:
        try:
            world.admin.delete(world.admin.annotate(obj, {CONFIRMATION: "true"}))
        except Gone:
            rig.findings.append(f"a {obj['kind']} went although its budget was spent")
    for budget in BUDGETS:
        world.system.cli("resume", "--budget", budget)


def restart_the_api_server(rig):
    rig.amid_a_write(rig.world.plane.apiserver.kill, applied=False)
    rig.world.plane.apiserver.start()
    rig.world.plane.wait_until_ready()


def spoil_the_network(rig):
    """Delay, cut or refuse some of the requests to the API server, the Kyma broker and the Provisioner."""
    world = rig.world
    dice = rig.dice

    def spoil(serve):
        """Return an interceptor for a server. `serve` carries a request out."""

        def intercept(request):
            roll = dice.random()
            if roll < 0.005:
                time.sleep(
                    dice.choice([3, 35])
                )  # 35 s is past the read time-out. The request is then served after all.
            elif roll < 0.04:
                serve(request)  # The request takes effect, but its reply is lost.
                return CLOSE_CONNECTION
            elif roll < 0.14:
                return dice.choice(
                    [status_reply(429, Retry_After="1"), status_reply(500), status_reply(503), CLOSE_CONNECTION]
                )
            return None

        return intercept

    def forward_unless_a_watch(request):
        if "watch" not in request.query:
            world.proxy.forward(request)

    world.proxy.intercept = spoil(forward_unless_a_watch)
    for service in (world.broker, world.provisioner):
        service.intercept = spoil(service.answer)
    rig.start_wave()
    time.sleep(6)
    for server in (world.proxy, world.broker, world.provisioner):
        server.intercept = lambda _: None


FAULTS = (
    kill_workers_inside_a_step,
    kill_workers_between_steps,
    delete_the_celery_queue,
    freeze_a_worker_past_its_lease,
    kill_the_watcher,
    kill_and_restart_redis,
    restart_the_api_server,
    spoil_the_network,
    fill_redis,
    let_a_cluster_leave_and_return,
    cut_off_the_owner,
    roll_out_a_policy_that_protects_more,
    add_a_worker_that_is_a_day_ahead,
    exceed_the_budget,
    wipe_redis,  # Last, since it empties the budget's window too.
)
SENTINEL_FAULTS = (kill_the_master, order_a_failover, exceed_the_budget)
