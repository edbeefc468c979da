"""Where notifications arrive."""

from deadhead.base.processes import wait_for
from deadhead.sandbox.web import Reply, WebServer

OWNERS = {"from": ["label:team", "annotation:created-by"]}


class Hooks(WebServer):
    """Each name is a path of its own. `replies` has what a name answers, if not 200."""

    def __init__(self, folder):
        super().__init__(self._answer)
        self.folder, self.replies, self.accepted = folder, {}, []

    def _answer(self, call):
        if (reply := self.replies.get(call.path.split("/")[1], Reply())).status == 200:
            self.accepted.append(call)
        return reply

    def route(self, name, **keys):
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / "url").write_text(f"{self.url}/{name}/s3cr3t\n")
        return {"urlFile": f"{name}/url", "perMinute": 6000, **keys}

    def messages(self, name):
        return [call.json() for call in self.accepted if call.path.startswith(f"/{name}/")]

    def notices(self, name, topic=None):
        return [
            each for message in self.messages(name) for each in message["objects"] if topic in (None, each["topic"])
        ]

    def awaited(self, name, topic, count=1):
        return wait_for(lambda: len(found := self.notices(name, topic)) >= count and found, f"{topic} at {name}", 60)
