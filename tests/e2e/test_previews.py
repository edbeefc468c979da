"""The commands, policies and CI jobs of docs/guides/previews.md work as written, with a real API, worker and helm."""

import os
import re
import secrets
import subprocess

import yaml

from deadhead.base.binaries import fetch_binary, find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import NAMESPACE, terminating
from tests.api import client_at
from tests.docs import write_launcher
from tests.helm import CLUSTER_ROLE, cluster_role, config_map
from tests.policies import ROOT

PAGE = (ROOT / "docs/guides/previews.md").read_text()


def block(heading, language):
    """Return the first block of code in this language below the heading."""
    return re.search(rf"# {re.escape(heading)}\n.*?^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


GITHUB_JOB = yaml.safe_load(block("GitHub Actions", "yaml"))["jobs"]["close-preview"]
GITLAB_JOBS = yaml.safe_load(block("GitLab", "yaml"))
[GITHUB_SCRIPT] = [step["run"] for step in GITHUB_JOB["steps"]]
[GITLAB_SCRIPT] = GITLAB_JOBS["close-preview"]["script"]
LAYOUTS = ("A Namespace for each pull request", "Several releases in a shared namespace")


def test_the_jobs_are_wired_up_and_differ_only_in_their_event():
    deploy = GITLAB_JOBS["deploy-preview"]["environment"]
    assert GITLAB_JOBS[deploy["on_stop"]]["environment"] == {"name": deploy["name"], "action": "stop"}
    assert GITHUB_JOB["env"].keys() == {"DEADHEAD_URL", "DEADHEAD_TOKEN", "NUMBER"}
    assert "${{" not in GITHUB_SCRIPT
    assert GITHUB_SCRIPT.partition("> event.json")[2] == GITLAB_SCRIPT.partition("> event.json")[2]


def test_the_guide_leads_from_a_deploy_to_a_closed_preview(system, admin, helm, tmp_path):
    number = str(10**6 + secrets.randbelow(10**6))  # Other tests share the cluster, and may have a preview-12.
    preview = f"preview-{number}"
    port = free_port()
    helm.chart(config_map(), cluster_role()).rename(tmp_path / "chart")
    write_launcher(tmp_path)
    tools = [fetch_binary("helm"), *map(find_binary, ("curl", "openssl", "jq"))]
    path = os.pathsep.join([str(tmp_path), *(str(tool.parent) for tool in tools), os.environ["PATH"]])

    def shell(script, **env):
        env = {"PATH": path, "HOME": str(tmp_path)} | env
        return subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    def as_a_person(script, **env):
        env = system.env | {"KUBECONFIG": str(admin.kubeconfig)} | env
        done = shell(script.replace("-12", f"-{number}"), **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def as_ci(script, number):
        """Run a job's script with the API's address and the token, and with neither Redis nor a kubeconfig."""
        access = {"DEADHEAD_URL": f"http://127.0.0.1:{port}", "DEADHEAD_TOKEN": ci_token}
        done = shell(script, NUMBER=number, CI_MERGE_REQUEST_IID=number, **access)
        assert ci_token not in done.stdout + done.stderr
        return done.returncode, done.stdout

    # Steps 1 to 4.
    for layout in LAYOUTS:
        as_a_person(block(layout, "sh"))
    as_a_person(GITLAB_JOBS["deploy-preview"]["script"][0], CI_MERGE_REQUEST_IID=f"{number}0")
    system.policy(rules=[rule for layout in LAYOUTS for rule in yaml.safe_load(block(layout, "yaml"))["rules"]])
    looks = as_a_person(block("2. See what it would do", "sh"))
    assert "rule preview-namespaces gives it 3d from its last deploy" in looks
    assert "rule preview-releases gives it 3d from its last deploy" in looks
    as_a_person(block("3. Make a token for CI", "sh"))
    ci_token = (tmp_path / "ci.token").read_text().strip()
    tokens = {"DEADHEAD_API_TOKENS_FILE": str(tmp_path / "api-tokens.yaml")}
    api = system.start("api", python("producers", "api", "--port", port), tokens)
    system.worker()
    api.wait_until(lambda: "api ready" in api.output())

    # GitLab closes a release, and its neighbour stays.
    status, output = as_ci(GITLAB_SCRIPT, number)
    assert (status, output.split()[-1]) == (0, "succeeded"), output
    assert f"deleted Release pr-{number}: " in output
    assert helm.releases(namespace="previews") == [f"pr-{number}0"]
    assert not admin.cluster.get(CLUSTER_ROLE, None, f"previews-pr-{number}")

    # GitHub closes a Namespace. No controller runs here, so that stays terminating.
    status, output = as_ci(GITHUB_SCRIPT, number)
    assert (status, output.split()[-1]) == (0, "deleting"), output
    assert f"deleting Namespace {preview}: " in output
    assert "deleted Release shop: " in output
    assert not admin.cluster.get(CLUSTER_ROLE, None, f"{preview}-shop")
    leaving = admin.cluster.get(NAMESPACE, None, preview)
    assert terminating(leaving)

    # The same token can read the end of it.
    admin.transport.request("PUT", f"{NAMESPACE.path_of(leaving)}/finalize", body=leaving | {"spec": {}})
    job_path = f"/v1/jobs/{re.search(r'Event ([-0-9]+)', output)[1]}"
    with client_at(port, headers={"Authorization": f"Bearer {ci_token}"}) as http:
        wait_for(lambda: http.get(job_path).json()["conclusion"] == "succeeded", "the Namespace to be seen gone")
    assert "gone" in as_a_person(block("6. Read the result", "sh"))

    # A request that no rule allows fails the job, and so does one that the API refuses.
    helm.deploy("db", namespace="previews")
    status, output = as_ci(GITLAB_SCRIPT.replace('"pr-$', '"$'), "db")
    assert status == 1
    assert "failed Release db: no rule allows its early deletion" in output
    status, output = as_ci(GITHUB_SCRIPT.replace('"preview-$', '"$'), "default")
    assert status == 1
    assert "ci may use object.expire only within preview-*, previews" in output
    status, output = as_ci(GITHUB_SCRIPT, '1"; touch ran; $(touch ran) `touch ran`')
    assert status == 1, output
    assert not (tmp_path / "ran").exists()
    assert helm.releases(namespace="previews") == ["db", f"pr-{number}0"]
