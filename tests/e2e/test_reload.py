"""`reload: true`, with the files behind a symlink as the kubelet keeps a ConfigMap's."""

import itertools

import httpx
import yaml

from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from tests.monitoring import answers, get, health_url, log_lines


class ConfigMap:
    def __init__(self, folder):
        self._folder, self._versions, self._files = folder, itertools.count(), {}

    def update(self, **files):
        self._files |= {
            f"{name}.yaml": each if isinstance(each, str) else yaml.safe_dump(each) for name, each in files.items()
        }
        (version := self._folder / f"..{next(self._versions)}").mkdir()
        for name, text in self._files.items():
            (version / name).write_text(text)
            if not (self._folder / name).is_symlink():
                (self._folder / name).symlink_to(f"..data/{name}")
        (self._folder / "..new").symlink_to(version.name)
        (self._folder / "..new").replace(self._folder / "..data")


def tokens(name):
    return {"tokens": [{"name": name, "token": f"{name}-0123456789abcdef", "actions": ["*"], "clusters": ["*"]}]}


def test_every_process_follows_the_files_and_a_broken_edit_holds_writes(system, plane, admin, namespace, proxy):
    files, port = ConfigMap(system.folder), free_port()
    shoots = {"namespaces": [namespace], "maxAge": "1d"}
    first = {
        "reload": True,
        "mode": "enforce",
        "clusters": {"default": {"kubeconfig": "cluster.yaml"}},
        "shoots": shoots,
    }
    files.update(deadhead=first, tokens=tokens("old"), cluster=plane.kubeconfig.read_text())
    system.start(
        "api",
        python("producers", "api", "--port", port),
        {"DEADHEAD_API_TOKENS_FILE": str(system.folder / "tokens.yaml")},
    )
    worker, watcher = system.worker("--concurrency=2"), system.watcher()
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/healthz"), "the API")

    def post(name):
        headers = {"Authorization": f"Bearer {name}-0123456789abcdef"}
        event = {"action": "pods.collect", "namespace": namespace}
        return httpx.post(
            f"http://127.0.0.1:{port}/v1/events", json=event, headers=headers, trust_env=False
        ).status_code

    assert (post("old"), post("new")) == (422, 401)
    admin.pod(namespace, "a", EVICTED)

    files.update(deadhead=first | {"pods": {}}, tokens=tokens("new"), cluster=proxy.kubeconfig.read_text())

    wait_for(lambda: not admin.names(POD, namespace), "the new section to be watched and carried out")
    wait_for(lambda: post("new") == 202, "the API to take the new token")
    assert post("old") == 401 and any(call.method == "DELETE" for call in proxy.calls)
    synced = [line["source"] for line in log_lines(watcher) if line["event"] == "synced"]
    assert synced == ["default/shoots.core.gardener.cloud", "default/pods"]

    files.update(deadhead=first | {"pods": {}, "protect": {"namespace": [namespace]}}, tokens="tokens: [")
    wait_for(lambda: system.ledger.processes.dispute(), "the edit to be noticed")
    admin.pod(namespace, "b", EVICTED)
    wait_for(
        lambda: "did you mean namespaces?" in get(f"{health_url(worker)}/readyz").text and post("new") == 503, "it"
    )
    doctor = system.cli("doctor", "--policy", system.folder / "..1" / "deadhead.yaml")
    assert doctor.status == 1 and "did you mean namespaces?" in doctor.stdout and admin.names(POD, namespace) == ["b"]

    files.update(deadhead=first | {"pods": {}}, tokens=tokens("new"))

    wait_for(lambda: not admin.names(POD, namespace) and post("new") == 202, "work to go on by itself")
    assert all(each.exit_status is None for each in system.processes)
