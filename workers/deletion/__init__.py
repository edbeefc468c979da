"""The one path for bulk deletions. A chain gets it by calling these modules from three steps that share a `Batch`.

1. `find` reads and judges objects. Those that should go become the batch's `candidates`, and the others are recorded.
   A sweep hands its candidates to jobs of their own, up to 200 in each.
2. `delete` gets a Decision on each candidate, and deletes it through the guard. `attempt` does that for each object. A
   candidate that is still there after the cluster has accepted its deletion moves to the batch's `leaving`.
3. `verify` waits until those are gone, and reports an object that overstays as stuck.

`reading` lets these steps read many named objects with one list. `workers/chains/pods.py` is the smallest example of
their use. This module has what they share.
"""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Batch
from deadhead.schema.results import Verdict
from workers.engine.context import Context

THREADS = 4
"""How many requests one step makes at a time."""
CHUNK_SIZE = 10
"""For how many writes a thread takes the permits in one round trip to Redis."""
FAILURES_BEFORE_BACKOFF = 8
"""After this many failed requests, a step leaves its other objects for a later attempt, to spare a failing server."""

Item = TypeVar("Item")
Returned = TypeVar("Returned")

Judge = Callable[[Resource, Obj], Verdict | None]
"""Judges an object again after it has been read again in full. None means that no rule is about it."""


def nothing_to_delete(ctx: Context[Batch]) -> bool:
    """Tell whether a chain can skip its delete step. This is meant for `Step.skip_if`."""
    return not ctx.data.candidates


def nothing_leaving(ctx: Context[Batch]) -> bool:
    """Tell whether a chain can skip its verify step. This is meant for `Step.skip_if`."""
    return not ctx.data.leaving


def in_chunks(items: list[Item]) -> list[list[Item]]:
    """Split the items into chunks whose permits are taken together.

    If there are too few items to give every thread a full chunk, each item is a chunk of its own.
    """
    size = CHUNK_SIZE if len(items) > THREADS * CHUNK_SIZE else 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def map_in_threads(
    work: Callable[[Item], Returned | None], items: list[Item], in_order: bool = False
) -> list[Returned]:
    """Call `work` on each item, and return its results in the items' order, without those that are None or empty.

    The calls run on a few threads or, with `in_order`, one after another.
    """
    if in_order or len(items) < 2:
        return [result for item in items if (result := work(item))]

    context = contextvars.copy_context()  # This lets the threads' log lines name their job.

    def work_in_context(item: Item) -> Returned | None:
        return context.copy().run(work, item)

    with ThreadPoolExecutor(THREADS) as pool:
        return [result for result in pool.map(work_in_context, items) if result]
