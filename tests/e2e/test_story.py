"""One preview's life on real processes, by the commands and requests that the docs show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import annotations
from deadhead.safety.marks import KEEP_UNTIL
from tests.environments import workload
from tests.receivers import Hooks

PAGE = (Path(__file__).parents[2] / "docs" / "owners.md").read_text()


def test_warned_postponed_warned_again_approved_deleted_reported_restored(system, admin, namespace, tmp_path):
    port, blocks = free_port(), re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S)
    blocks = [(language, code.replace("preview-12", namespace).replace("8080", str(port))) for language, code in blocks]
    policy, tokens = (yaml.safe_load(code) for language, code in blocks if language == "yaml")
    policy["rules"][0] |= {"namespaces": [namespace], "after": "1s", "warnFor": "6s"}
    tokens["tokens"][0] |= {"token": "t" * 32, "namespaces": [namespace]}
    (tmp_path / "tokens.yaml").write_text(yaml.safe_dump(tokens))
    (shim := tmp_path / "deadhead").write_text(f'#!/bin/sh\nexec {shlex.join(python("producers"))} "$@"\n')
    shim.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(find_binary("curl").parent), os.environ["PATH"]])
    env = os.environ | system.env | {"PATH": path, "no_proxy": "*", "TOKEN": "t" * 32}
    examples = [each for each in blocks if each[0] in ("sh", "python")]

    def run(words):
        """The example that has them, with seconds for its days."""
        examples.remove(example := next(each for each in examples if words in each[1]))
        command = ["sh", "-ec"] if example[0] == "sh" else [sys.executable, "-c"]
        return subprocess.check_output([*command, example[1].replace("3d", "8s")], env=env, cwd=tmp_path, text=True)

    with Hooks(tmp_path) as hooks:
        for route in policy["notify"]["routes"]:
            route.update(hooks.route(route["urlFile"].partition(".")[0]), format="json")
        system.policy(**policy)
        system.worker(), system.watcher()
        api = system.start(
            "api",
            python("producers", "api", "--port", port),
            {"DEADHEAD_API_TOKENS_FILE": str(tmp_path / "tokens.yaml")},
        )
        api.wait_until(lambda: "api ready" in api.output())
        metadata = {"namespace": namespace, "name": "web", "labels": {"team": "shop"}}
        web = admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload()})

        assert hooks.awaited("shop", "warned")[0]["command"].startswith("deadhead postpone deployment/web")
        assert '"id"' in run("/v1/postpone") and "done" in run("deadhead postpone") and "done" in run("Client(")
        until = annotations(admin.get(web))[KEEP_UNTIL]
        wait_for(lambda: any(each["due"] > until for each in hooks.notices("shop", "warned")), "a new warning", 60)
        wait_for(lambda: any(each["topic"] == "approval" for each in hooks.notices("on-call")), "the request", 60)
        wait_for(lambda: system.cli("report", "-o", "json").json["held"], "it to be held")
        assert "awaiting-approval" in system.cli("objects").stdout and "web" not in run("deadhead objects")
        assert "Rejected" in run("deadhead reject") and admin.get(web)
        assert "Approved" in run("deadhead approve")
        assert hooks.awaited("shop", "deleted") and not admin.get(web)

        assert re.search(r"^shop +1 +0 +0 +0 +0", run("deadhead report"), re.M)
        verbs = [each["verb"] for each in system.cli("audit", "--name", "web", "-o", "json").json["records"]]
        verbs = [verb for verb in verbs if verb != "annotate"]  # A worker writes the rejection in its own time.
        assert [*dict.fromkeys(verbs)] == ["warn", "postpone", "reject", "approve", "delete"]
        assert "done" in run("deadhead restore") and admin.get(web)["spec"] == web["spec"]
    assert not examples
