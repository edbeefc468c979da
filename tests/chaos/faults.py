"""Each fault starts a wave of work, strikes while it is under way, and returns when the cause is over."""

import itertools
import signal
import threading
import time
from contextlib import suppress

from celery import Celery

from deadhead.base.errors import Gone, Transient
from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.ledger.limits import BUDGETS
from deadhead.ledger.queue.job import LEASE, State
from deadhead.ledger.queue.scheduler import celery_queue
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import CUT, Reply
from tests.chaos.world import PROD
from tests.holds import lift_pauses
from tests.proxy import status_reply

QUEUE = celery_queue("")


class Rig:
    def __init__(self, world, dice, stack):
        self.world, self.dice, self.findings = world, dice, []
        self.workers, self.watcher = world.system.workers(2), world.system.watcher()
        self.celery = stack.enter_context(Celery(broker=world.redis.url))  # Unused on Sentinel.

    def start_wave(self):
        """Planted under a pause, so that all of it is in flight at once."""
        ledger = self.world.ledger
        ledger.pauses.add(None, "test", "planting")
        self.world.plant_wave()
        lift_pauses(ledger)
        ledger.controls.wake([State.HELD])

    def amid_a_write(self, strike, applied=None):
        """Strikes during one of the wave's first writes, before or after the server has it."""
        proxy, writes = self.world.proxy, itertools.count()
        started, struck = threading.Event(), threading.Event()
        chosen, applied = self.dice.randrange(2, 8), self.dice.random() < 0.5 if applied is None else applied

        def intercept(request):
            if request.method == "GET" or next(writes) != chosen:
                return None
            started.wait(120)
            reply = proxy.forward(request) if applied else None
            strike()
            struck.set()
            return reply or CUT

        proxy.intercept = intercept
        self.start_wave()
        started.set()
        assert struck.wait(120), "the wave made too few writes"
        proxy.intercept = lambda _: None

    def restart_workers(self):
        for worker in self.workers:
            worker.kill()
        for worker in self.workers:
            worker.start()

    def supervise(self):
        for process in (*self.workers, self.watcher):
            if process.exit_status is not None:
                self.findings.append(f"{process.name} exited by itself with status {process.exit_status}")
                process.start()


def kill_workers_inside_a_step(rig):
    rig.amid_a_write(rig.restart_workers, applied=True)


def _strand_messages(rig):
    """Stops the workers from consuming, so that the next steps' messages wait in the queue."""
    rig.amid_a_write(lambda: rig.celery.control.cancel_consumer(QUEUE), applied=True)
    # A worker may carry out two commands in either order, so the next must wait for this one.
    inspect = rig.celery.control.inspect(limit=len(rig.workers), timeout=10)

    def consuming():
        return [any(queue["name"] == QUEUE for queue in its) for its in (inspect.active_queues() or {}).values()]

    wait_for(lambda: consuming() == [False] * len(rig.workers), "them to stop", 60)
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
    rig.watcher.kill()
    rig.start_wave()
    rig.watcher.start()


def kill_and_restart_redis(rig):
    rig.amid_a_write(rig.world.redis.kill)
    time.sleep(rig.dice.uniform(0.5, 3))
    rig.world.redis.start()


def wipe_redis(rig):
    def wipe():
        audit, _ = rig.world.ledger.store.redis.pipeline().xrange("deadhead:audit").flushall().execute()
        rig.world.wiped_audit += [fields for _, fields in audit]

    rig.amid_a_write(wipe)
    rig.world.to_be_told = set()  # What waited to be sent has gone with the rest.
    wait_for(rig.world.ledger.continuity.lost, "the loss to be noticed", 30)
    time.sleep(2)  # For the writes that had been admitted before.
    held = rig.world.left()
    time.sleep(3)
    if gone := held - rig.world.left():
        rig.findings += [f"{name} went before `resume`" for name in gone if "-shoot-" not in name]
    assert rig.world.system.cli("resume").status == 0
    rig.world.request_prune()  # A request lives in Redis alone, so its sender has to repeat it.


def fill_redis(rig):
    system, store = rig.world.system, rig.world.ledger.store
    rig.amid_a_write(lambda: store.redis.config_set("maxmemory", store.server(fresh=True).used // 2))
    time.sleep(3)
    if system.cli("pause").status or system.cli("resume").status:
        rig.findings.append("a full Redis cannot be paused and resumed")
    time.sleep(3)
    store.redis.config_set("maxmemory", 0)


def kill_the_master(rig):
    group = rig.world.redis
    old = group.master
    rig.amid_a_write(old.kill)
    wait_for(lambda: group.master is not old, "the failover", 60)
    old.start()


def order_a_failover(rig):
    """The old master goes on taking writes for a while, and its other replica confirms them."""
    group = rig.world.redis
    group.await_health()
    old = group.master
    rig.amid_a_write(lambda: group.sentinel().execute_command("SENTINEL", "FAILOVER", "ledger"))
    wait_for(lambda: group.master is not old, "the failover", 60)


def add_a_worker_that_is_a_day_ahead(rig):
    """It stays for the faults that follow."""
    rig.workers.append(worker := rig.world.system.skewed(DAY, "workers", "worker", "--without-mingle"))
    worker.wait_until(lambda: "worker ready" in worker.output())
    rig.start_wave()


def roll_out_a_policy_that_protects_more(rig):
    world, old = rig.world, list(rig.workers)
    world.write_policy(protect=PROD)
    rig.amid_a_write(lambda: rig.workers.append(world.system.worker()))
    world.bystanders += [world.admin.pod(PROD, f"evidence-{number}", EVICTED) for number in range(20)]
    time.sleep(3)
    for worker in old:
        worker.stop()
        rig.workers.remove(worker)
    rig.workers.append(world.system.worker())


def let_a_cluster_leave_and_return(rig):
    world = rig.world
    rig.amid_a_write(lambda: world.admin.delete(world.enrolment))
    time.sleep(rig.dice.uniform(0.5, 5))
    world.enrol_member()


def cut_off_the_owner(rig):
    rig.world.owner.intercept = lambda _: rig.dice.choice([CUT, Reply(503)])
    rig.start_wave()
    time.sleep(8)
    rig.world.owner.intercept = lambda _: None


def exceed_the_budget(rig):
    """The waves before have spent it exactly, so any charge that a fault lost or doubled shows here."""
    world = rig.world
    if tripped := world.ledger.limits.breakers():
        rig.findings.append(f"a budget was overcharged: {tripped}")
    surplus = world.plant_surplus()
    with suppress(Transient):
        wait_for(lambda: len(world.ledger.limits.breakers()) == len(surplus), "the breakers to trip", 30)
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
    world, dice = rig.world, rig.dice

    def spoil(serve):
        def intercept(request):
            roll = dice.random()
            if roll < 0.005:
                time.sleep(dice.choice([3, 35]))  # Past the read time-out, and then it is served after all.
            elif roll < 0.04:
                serve(request)
                return CUT
            elif roll < 0.14:
                return dice.choice([status_reply(429, Retry_After="1"), status_reply(500), status_reply(503), CUT])
            return None

        return intercept

    world.proxy.intercept = spoil(lambda request: "watch" in request.query or world.proxy.forward(request))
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
