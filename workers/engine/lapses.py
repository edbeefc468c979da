"""Voids the approval of an object that has been rescued, so that it is asked for anew if the object matches again."""

import threading

from deadhead.kube.objects import SHOOT, Obj, cache_key, is_a
from deadhead.ledger import Ledger
from deadhead.safety.protection import REJECTED_RULE, RETIRE
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.results import Verdict


class ApprovalLapses:
    """Collects the rescued objects that one step comes across. Its context makes it, and the engine flushes it."""

    def __init__(self, ledger: Ledger, action: str, writing: bool) -> None:
        self._ledger = ledger
        self._action = action
        self._writing = writing
        self._rescued: list[str] = []
        self._lock = threading.RLock()

    def note(self, obj: Obj, verdict: Verdict | None) -> None:
        """Take the object as rescued if no rule matches it any more, or if it is protected.

        A rejection is an answer to the question, and leaves it standing for whoever approves after all.
        """
        still_to_go = verdict and (verdict.delete or verdict.expiry or verdict.blocker or verdict.rule == REJECTED_RULE)
        # Only shoot.retire asks for the approval of a Shoot, and that action is about nothing else.
        ours_to_judge = is_a(SHOOT, obj) == (self._action == RETIRE)
        if self._writing and ours_to_judge and not still_to_go:
            with self._lock:
                self._rescued.append(cache_key(obj))
                if len(self._rescued) >= BATCH_SIZE:
                    self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._rescued:
                self._ledger.void_approvals(*self._rescued)
            self._rescued = []
