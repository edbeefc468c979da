"""One preview's life on real processes, told by the very policy, commands and requests that docs/owners.md shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import annotations
from tests.docs import write_launcher
from tests.environments import workload
from tests.receivers import Hooks

PAGE = (Path(__file__).parents[2] / "docs" / "owners.md").read_text()
TOKEN = "t" * 32


class Examples:
    """The code blocks of the page, with the test's own namespace and port in place of the page's."""

    def __init__(self, namespace, api_port, folder, env):
        page = PAGE.replace("preview-12", namespace).replace("8080", str(api_port))
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
        self.policy, self.tokens = [yaml.safe_load(code) for language, code in blocks if language == "yaml"]
        self.not_yet_run = [(language, code) for language, code in blocks if language in ("sh", "python")]

        # The examples call `deadhead` and `curl` by name.
        write_launcher(folder)
        path = os.pathsep.join([str(folder), str(find_binary("curl").parent), os.environ["PATH"]])
        self._env = os.environ | env | {"PATH": path, "no_proxy": "*", "TOKEN": TOKEN}
        self._folder = folder

    def run(self, phrase):
        """Run the first remaining example that contains the phrase, and return its output."""
        language, code = next((language, code) for language, code in self.not_yet_run if phrase in code)
        self.not_yet_run.remove((language, code))

        interpreter = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        # The page postpones by days, and the test by seconds.
        script = re.sub(r"\b3d\b", "8s", code)
        return subprocess.check_output([*interpreter, script], env=self._env, cwd=self._folder, text=True)


def start_api(system, port, tokens):
    tokens_file = system.folder / "tokens.yaml"
    tokens_file.write_text(yaml.safe_dump(tokens))
    env = {"DEADHEAD_API_TOKENS_FILE": str(tokens_file)}
    api = system.start("api", python("producers", "api", "--port", port), env)
    api.wait_until(lambda: "api ready" in api.output())


def test_a_preview_is_warned_postponed_warned_again_approved_deleted_reported_and_restored(
    system, admin, namespace, tmp_path
):
    api_port = free_port()
    examples = Examples(namespace, api_port, tmp_path, system.env)
    examples.policy["rules"][0] |= {"namespaces": [namespace], "after": "1s", "warnFor": "6s"}
    examples.tokens["tokens"][0] |= {"token": TOKEN, "namespaces": [namespace]}

    with Hooks(tmp_path) as hooks:
        # The page's routes lead to the test's own receiver, as `shop` and `on-call`.
        for route in examples.policy["notify"]["routes"]:
            destination = route["urlFile"].removesuffix(".url")
            route.update(hooks.route(destination), format="json")
        system.policy(**examples.policy)
        system.worker()
        system.watcher()
        start_api(system, api_port, examples.tokens)

        # A preview appears. Its owner is warned, and is told how to postpone.
        metadata = {"namespace": namespace, "name": "web", "labels": {"team": "shop"}}
        web = admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload()})
        first_warning, *_ = hooks.awaited("shop", "warned")
        assert first_warning["command"].startswith("deadhead postpone deployment/web")

        # The owner postpones by HTTP, by the command and from Python, and is warned again for the later time.
        assert '"id"' in examples.run("/v1/postpone")
        assert "done" in examples.run("deadhead postpone")
        assert "done" in examples.run("Client(")
        kept_until = annotations(admin.get(web))[KEEP_UNTIL]
        wait_for(
            lambda: any(warning["due"] > kept_until for warning in hooks.notices("shop", "warned")), "a new warning", 60
        )

        # The deletion falls due, and waits for approval. Meanwhile it has no time, so `--due-before` omits it.
        hooks.awaited("on-call", "approval")
        wait_for(lambda: system.cli("report", "-o", "json").json["held"], "the deletion to be held")
        assert "awaiting-approval" in system.cli("objects").stdout
        assert "web" not in examples.run("deadhead objects")

        # The approver rejects it at first, and then approves it.
        assert "Rejected" in examples.run("deadhead reject")
        assert admin.get(web)
        assert "Approved" in examples.run("deadhead approve")
        assert hooks.awaited("shop", "deleted")
        assert not admin.get(web)

        # The report counts one deletion for the owner and nothing else, and the audit log has the whole story.
        assert re.search(r"^OWNER +DELETED\nshop +1$", examples.run("deadhead report"), re.MULTILINE)
        records = system.cli("audit", "--name", "web", "-o", "json").json["records"]
        # A worker writes the rejection on the object in its own time, so that write has no fixed place.
        verbs = [record["verb"] for record in records if record["verb"] != "annotate"]
        verbs_without_repeats = list(dict.fromkeys(verbs))
        assert verbs_without_repeats == ["warn", "postpone", "reject", "approve", "delete"]

        # The preview comes back from its backup.
        assert "done" in system.cli("restore", "deployment/web", "-n", namespace).stdout
        assert admin.get(web)["spec"] == web["spec"]

    assert not examples.not_yet_run
