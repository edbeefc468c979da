"""Judges what a chaos run has told the owners."""

import time

from deadhead.base.times import parse_time
from tests.receivers import Hooks

TEAM, WARN_FOR = "shop", 2


class Owner(Hooks):
    """`told` has when it first heard each topic about each name."""

    def __init__(self, folder):
        super().__init__(folder)
        self.intercept, self.told = lambda _: None, {}

    def _answer(self, call):
        if fault := self.intercept(call):
            return fault
        for each in call.json()["objects"]:
            self.told.setdefault((each["topic"], each["name"]), time.time())
        return super()._answer(call)

    def untold(self, names):
        return sorted(name for name in names if ("deleted", name) not in self.told)

    def findings(self, requests, promised, doomed):
        for request in requests:
            if request["verb"] == "delete" and (name := request["objectRef"]["name"]) in promised:
                asked_at = parse_time(request["requestReceivedTimestamp"])
                if asked_at < self.told.get(("warned", name), asked_at) + WARN_FOR:
                    yield f"{name} was deleted before its warning had stood for {WARN_FOR} s"
        yield from (
            f"{name} was announced as deleted" for topic, name in self.told if topic == "deleted" and name not in doomed
        )
