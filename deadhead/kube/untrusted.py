"""A kubeconfig that comes from a cluster is data. It may name a server and hold credentials, and do nothing else."""

from collections.abc import Collection
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.kube.kubeconfig import Context, Kubeconfig
from deadhead.kube.objects import Obj

_REFUSED = (
    dict.fromkeys(("exec", "auth-provider"), "would run a command")
    | dict.fromkeys(("tokenFile", "client-certificate", "client-key", "certificate-authority"), "is a file path")
    | dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "is impersonation")
    | dict.fromkeys(("proxy-url", "insecure-skip-tls-verify"), "is not in the source's `allow`")
)


def context_in(config: Obj, source: str, allow: Collection[str] = ()) -> Context:
    """Its current context, or its only one."""
    kubeconfig = Kubeconfig({Path(source): config})
    for entry in (*kubeconfig.all_of("user").values(), *kubeconfig.all_of("cluster").values()):
        for key, value in entry.items() if isinstance(entry, dict) else ():
            if key in _REFUSED and key not in allow and value not in (None, "", [], False):
                raise InvalidInput(f"its kubeconfig has `{key}`, which {_REFUSED[key]}")
    names = list(kubeconfig.all_of("context"))
    if not (name := kubeconfig.current or (names[0] if len(names) == 1 else "")):
        raise InvalidInput("its kubeconfig has no current-context")
    context = kubeconfig.context(name)
    if not context.server.server.startswith("https://") or "@" in context.server.server:
        raise InvalidInput("its server is not an https URL without credentials")
    return context
