"""The one path for bulk deletions, in three steps that share a Batch: `find` its candidates, `delete`, `verify`."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Batch
from deadhead.schema.results import Verdict
from workers.engine.context import Context

THREADS, HANDFUL = 4, 10
FAILURES_BEFORE_BACKOFF = 8

Item = TypeVar("Item")
Left = TypeVar("Left")

Judge = Callable[[Resource, Obj], Verdict | None]
"""Decides again about an object that was read again, whole. None means that no rule is about it."""


def nothing_to_delete(ctx: Context[Batch]) -> bool:
    return not ctx.data.candidates


def nothing_leaving(ctx: Context[Batch]) -> bool:
    return not ctx.data.leaving


def in_handfuls(items: list[Item]) -> list[list[Item]]:
    """Shares for which to take permits together, where there are enough items to keep each thread busy."""
    size = HANDFUL if len(items) > THREADS * HANDFUL else 1
    return [items[first : first + size] for first in range(0, len(items), size)]


def each_of(work: Callable[[Item], Left | None], items: list[Item], in_order: bool = False) -> list[Left]:
    """What `work` returns for each item, without the Nones. It runs on a few threads unless `in_order`."""
    if in_order or len(items) < 2:
        return [left for item in items if (left := work(item))]
    context = contextvars.copy_context()  # So that log lines from the threads name their job.
    with ThreadPoolExecutor(THREADS) as pool:
        return [left for left in pool.map(lambda item: context.copy().run(work, item), items) if left]
