"""A stand-in for the webhooks at which Deadhead's messages arrive."""

import time

from deadhead.base.processes import wait_for
from deadhead.sandbox.web import Reply, WebServer

OWNERS = {"from": ["label:team", "annotation:created-by"]}
"""The `owners` section of a policy in the tests."""


class Hooks(WebServer):
    """Any number of webhooks on one port. Each has a name, which is the first part of its path."""

    def __init__(self, folder):
        """Start with webhooks that accept everything. `folder` is the one that the policy file is in."""
        super().__init__(self._answer)
        self.folder = folder
        # A test makes a webhook fail by putting a Reply here, under the webhook's name.
        self.replies = {}
        # `calls` has every HTTP request as soon as it arrives. These two have it once its answer is chosen.
        self.accepted = []
        self.refused = []
        # When each HTTP request arrived, in `time.monotonic` seconds.
        self.arrival_times = []

    def _answer(self, call):
        self.arrival_times.append(time.monotonic())
        name, _, _ = call.path.removeprefix("/").partition("/")
        reply = self.replies.get(name, Reply())
        if reply.status == 200:
            self.accepted.append(call)
        else:
            self.refused.append(call)
        return reply

    def route(self, name, **keys):
        """Return an entry for `notify.routes` that leads to the named webhook, and is paced so fast that no test waits.

        The URL ends with `s3cr3t`, by which a test can check that the URL is never shown.
        """
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / "url").write_text(f"{self.url}/{name}/s3cr3t\n")
        return {"urlFile": f"{name}/url", "perMinute": 6000, **keys}

    def messages(self, name):
        """Return the messages that the named webhook has accepted so far."""
        return [call.json() for call in self.accepted if call.path.startswith(f"/{name}/")]

    def notices(self, name, topic=None):
        """Return the notices in the named webhook's messages: all of them, or those on one topic."""
        notices = [notice for message in self.messages(name) for notice in message["objects"]]
        return [notice for notice in notices if topic in (None, notice["topic"])]

    def awaited(self, name, topic, count=1):
        """Wait until the named webhook has at least `count` notices on the topic, and return all that it has."""
        wait_for(lambda: len(self.notices(name, topic)) >= count, f"{topic} at {name}", 60)
        return self.notices(name, topic)
