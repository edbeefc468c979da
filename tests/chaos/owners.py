"""Receives the messages of a chaos run, and judges what they have told the owner."""

import time

from deadhead.base.times import parse_time
from tests.receivers import Hooks

TEAM = "shop"
"""The owner of every object in the run."""
WARN_FOR = 2
"""Seconds for which a warning must stand before its object is deleted."""


class Owner(Hooks):
    """The team's webhook. `World` makes it, and a fault can replace `intercept` to make it fail."""

    def __init__(self, folder):
        super().__init__(folder)
        self.intercept = lambda _: None
        self.told_at = {}
        """When each notice first arrived, by its topic and its object's name."""

    def _answer(self, call):
        if failure := self.intercept(call):
            return failure
        for notice in call.json()["objects"]:
            self.told_at.setdefault((notice["topic"], notice["name"]), time.time())
        return super()._answer(call)

    def untold(self, names):
        """Return those of the names whose deletion has not been announced."""
        return sorted(name for name in names if ("deleted", name) not in self.told_at)

    def findings(self, requests, needing_a_warning, doomed):
        """Yield each deletion that came too soon after its warning, and each announcement of a wrong deletion.

        `requests` are entries of the API server's audit log. The other two arguments hold objects' names.
        """
        for request in requests:
            if request["verb"] != "delete":
                continue
            name = request["objectRef"]["name"]
            if name not in needing_a_warning:
                continue
            deleted_at = parse_time(request["requestReceivedTimestamp"])
            warned_at = self.told_at.get(("warned", name))
            if warned_at is None or deleted_at < warned_at + WARN_FOR:
                yield f"{name} was deleted before its warning had stood for {WARN_FOR} s"

        for topic, name in self.told_at:
            if topic == "deleted" and name not in doomed:
                yield f"{name} was announced as deleted"
