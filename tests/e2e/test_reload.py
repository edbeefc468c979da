"""Specifies `reload: true`: every process follows its files, which lie behind a symlink as a ConfigMap's do."""

import itertools

import httpx
import yaml

from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from tests.monitoring import answers, get, health_url, log_lines


class MountedConfigMap:
    """A folder that is updated as the kubelet updates a ConfigMap's volume.

    Each version of the files is a hidden folder. Each visible file is a symlink through `..data`, and one rename points
    that at the new version.
    """

    def __init__(self, folder):
        self._folder = folder
        self._version_numbers = itertools.count()
        self._text_by_name = {}

    def update(self, **contents):
        """Replace the file NAME.yaml for each argument, keep the other files, and return the new version's folder."""
        for name, content in contents.items():
            self._text_by_name[f"{name}.yaml"] = content if isinstance(content, str) else yaml.safe_dump(content)

        version = self._folder / f"..{next(self._version_numbers)}"
        version.mkdir()
        for name, text in self._text_by_name.items():
            (version / name).write_text(text)
            if not (self._folder / name).is_symlink():
                (self._folder / name).symlink_to(f"..data/{name}")
        (self._folder / "..new").symlink_to(version.name)
        (self._folder / "..new").replace(self._folder / "..data")
        return version


def token_of(name):
    return f"{name}-0123456789abcdef"


def tokens_file(name):
    """Return a tokens file with one token, which may do anything."""
    return {"tokens": [{"name": name, "token": token_of(name), "actions": ["*"], "clusters": ["*"]}]}


def test_every_process_follows_the_files_and_a_broken_edit_holds_writes(system, plane, admin, namespace, proxy):
    files = MountedConfigMap(system.folder)
    port = free_port()
    api_url = f"http://127.0.0.1:{port}"
    without_pods = {
        "reload": True,
        "mode": "enforce",
        "clusters": {"default": {"kubeconfig": "cluster.yaml"}},
        "shoots": {"namespaces": [namespace], "maxAge": "1d"},
    }
    with_pods = without_pods | {"pods": {}}

    def submit_with_token(name):
        """Ask the API to collect pods, and return the status code."""
        headers = {"Authorization": f"Bearer {token_of(name)}"}
        event = {"action": "pods.collect", "namespace": namespace}
        return httpx.post(f"{api_url}/v1/events", json=event, headers=headers, trust_env=False).status_code

    # At first, pods are not collected, and only the old token is known.
    files.update(deadhead=without_pods, tokens=tokens_file("old"), cluster=plane.kubeconfig.read_text())
    api_env = {"DEADHEAD_API_TOKENS_FILE": str(system.folder / "tokens.yaml")}
    system.start("api", python("producers", "api", "--port", port), api_env)
    worker = system.worker("--concurrency=2")
    watcher = system.watcher()
    wait_for(lambda: answers(f"{api_url}/healthz"), "the API")
    assert submit_with_token("old") == 422
    assert submit_with_token("new") == 401
    admin.pod(namespace, "a", EVICTED)

    # One update brings a new section, a new token, and a kubeconfig that leads through the proxy.
    good_version = files.update(deadhead=with_pods, tokens=tokens_file("new"), cluster=proxy.kubeconfig.read_text())
    wait_for(lambda: not admin.names(POD, namespace), "the new section to be watched and carried out")
    wait_for(lambda: submit_with_token("new") == 202, "the API to take the new token")
    assert submit_with_token("old") == 401
    assert any(call.method == "DELETE" for call in proxy.calls)
    synced = [line["source"] for line in log_lines(watcher) if line["event"] == "synced"]
    assert synced == ["default/shoots.core.gardener.cloud", "default/pods"], "the watch on shoots was not restarted"

    # The next update misspells a key that was meant to protect the namespace, and breaks the tokens file.
    files.update(deadhead=with_pods | {"protect": {"namespace": [namespace]}}, tokens="tokens: [")
    wait_for(lambda: system.ledger.processes.policy_mismatch(), "the edit to be noticed")
    admin.pod(namespace, "b", EVICTED)
    hint = "did you mean namespaces?"
    wait_for(lambda: hint in get(f"{health_url(worker)}/readyz").text, "the worker to name the mistake")
    wait_for(lambda: submit_with_token("new") == 503, "the API to refuse events")
    # `doctor` has a good policy here, so it can only have the hint from the running processes.
    doctor = system.cli("doctor", "--policy", good_version / "deadhead.yaml")
    assert doctor.status == 1
    assert hint in doctor.stdout
    assert admin.names(POD, namespace) == ["b"]

    # Once the files are mended, work goes on without a restart.
    files.update(deadhead=with_pods, tokens=tokens_file("new"))
    wait_for(lambda: not admin.names(POD, namespace), "the waiting pod to go")
    wait_for(lambda: submit_with_token("new") == 202, "the API to accept events again")
    assert all(process.exit_status is None for process in system.processes)
