"""Vets a kubeconfig that comes from a cluster, such as one in a Secret on a hub.

Whoever can write that Secret must not gain any power over Deadhead's own host. A kubeconfig can run a command, and can
send the content of a local file to a server as a token. So one from a cluster may only name a server and hold
credentials inline.
"""

from collections.abc import Collection
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.kube.kubeconfig import Context, Kubeconfig
from deadhead.kube.objects import Obj

_REASONS_BY_REFUSED_KEY = (
    dict.fromkeys(("exec", "auth-provider"), "would run a command")
    | dict.fromkeys(("tokenFile", "client-certificate", "client-key", "certificate-authority"), "is a file path")
    | dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "is impersonation")
    | dict.fromkeys(("proxy-url", "insecure-skip-tls-verify"), "is not in the source's `allow`")
)


def vetted_context(config: Obj, source: str, allow: Collection[str] = ()) -> Context:
    """Return the current context of an untrusted kubeconfig, or its only context if none is current.

    Raise InvalidInput if any of its users or clusters, even an unused one, has a refused key that is not in `allow`.
    `source` names the kubeconfig in errors.
    """
    kubeconfig = Kubeconfig({Path(source): config})
    for kind in ("user", "cluster"):
        for section in kubeconfig.raw_sections(kind).values():
            if isinstance(section, dict):
                _refuse_unsafe_keys(section, allow)

    context = kubeconfig.context(_context_name(kubeconfig))
    url = context.server.server
    if not url.startswith("https://") or "@" in url:
        raise InvalidInput("its server is not an https URL without credentials")
    return context


def _refuse_unsafe_keys(section: Obj, allow: Collection[str]) -> None:
    for key, value in section.items():
        is_set = value not in (None, "", [], False)
        if is_set and key in _REASONS_BY_REFUSED_KEY and key not in allow:
            raise InvalidInput(f"its kubeconfig has `{key}`, which {_REASONS_BY_REFUSED_KEY[key]}")


def _context_name(kubeconfig: Kubeconfig) -> str:
    if kubeconfig.current:
        return kubeconfig.current
    names = list(kubeconfig.raw_sections("context"))
    if len(names) == 1 and names[0]:
        return names[0]
    raise InvalidInput("its kubeconfig has no current-context")
