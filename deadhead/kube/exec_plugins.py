"""Runs a kubeconfig's exec plugin, within a time limit."""

import base64
import os
import signal
import subprocess
import sys
from contextlib import suppress

import orjson
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from deadhead.base.errors import Transient
from deadhead.base.text import shorten
from deadhead.kube.kubeconfig import Exec, Server
from deadhead.kube.objects import Obj

TIMEOUT = 20
TIMEOUT_AT_A_TERMINAL = 300
"""A person may have to sign in."""


class ExecCredential(BaseModel, defer_build=True):
    token: str = Field("", repr=False)
    certificate: str = Field("", alias="clientCertificateData", repr=False)
    key: str = Field("", alias="clientKeyData", repr=False)
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _Output(BaseModel, defer_build=True):
    api_version: str = Field(alias="apiVersion")
    status: ExecCredential


def run_plugin(plugin: Exec, server: Server) -> ExecCredential:
    name = f"the login plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if plugin.interactive_mode == "Always" and not interactive:
        raise Transient(f"{name} needs a terminal (interactiveMode: Always)")
    spec = {"interactive": interactive} | ({"cluster": _cluster_info(server)} if plugin.provide_cluster_info else {})
    info = orjson.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    env = os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": info}
    try:
        output = _Output.model_validate_json(_run([plugin.command, *plugin.args], env, interactive, name))
    except OSError as error:
        raise Transient(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".strip()) from None
    except ValidationError:
        raise Transient(f"{name} did not print an ExecCredential") from None
    if output.api_version != plugin.api_version:
        raise Transient(f"{name} answered in another apiVersion than the kubeconfig's {plugin.api_version}")
    if not (output.status.token or (output.status.certificate and output.status.key)):
        raise Transient(f"{name} gave no credentials")
    return output.status


def _run(command: list[str], env: dict[str, str], interactive: bool, name: str) -> bytes:
    limit = TIMEOUT_AT_A_TERMINAL if interactive else TIMEOUT
    stdin, stderr = (None, None) if interactive else (subprocess.DEVNULL, subprocess.PIPE)
    # In a session of its own, so that a script's children end with it. One that asks a person needs ours.
    with subprocess.Popen(
        command, env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, start_new_session=not interactive
    ) as process:
        try:
            output, complaint = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            raise Transient(f"{name} did not finish within {limit} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
    if process.returncode:
        last_line = (complaint or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise Transient(f"{name} ended with status {process.returncode}: {shorten(last_line, 300)}".rstrip(": "))
    return output


def _cluster_info(server: Server) -> Obj:
    info = server.model_dump(by_alias=True, exclude={"certificate_authority", "extensions"})
    info["certificate-authority-data"] = base64.b64encode(server.pem("certificate_authority")).decode()
    for extension in server.extensions:
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return {key: value for key, value in info.items() if value}
