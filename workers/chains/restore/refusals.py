"""Explains why the server has refused a restored object, and hands a person the roles that Deadhead may not create."""

import re

from deadhead.base.errors import DeadheadError
from deadhead.kube.objects import RBAC_GROUP, Obj, describe, type_of
from deadhead.operations.restore import MANIFEST_DETAIL
from deadhead.schema.fields import StepData
from workers.engine.context import Context

_ESCALATION = re.compile(r"attempting to grant \S+ permissions not currently held|must have cluster-admin privileges")
"""Matches the API server's refusal of a role or a binding that grants more than its creator holds.

The word RBAC may have been redacted, as the object's own values have it too.
"""


def explain_refusal(ctx: Context[StepData], manifest: Obj, error: DeadheadError) -> str:
    """Say why an object did not come back. Hand over its manifest if only a person with more rights can apply it."""
    verb = _missing_rbac_verb(manifest, error)
    if verb is None:
        return str(error)
    ctx.findings.details[f"{MANIFEST_DETAIL}{describe(manifest)}"] = manifest
    return (
        f"{describe(manifest)} grants rights that Deadhead's account does not hold, and that account has no `{verb}`: "
        f"apply the manifest that `deadhead restore` prints yourself ({error})"
    )


def lacks_its_role(binding: Obj, error: DeadheadError) -> bool:
    """Tell whether a binding was refused because the server, to compare rights, has looked for its role in vain."""
    return "roleRef" in binding and error.status == 404 and f'{RBAC_GROUP} "{binding["roleRef"]["name"]}"' in str(error)


def _missing_rbac_verb(manifest: Obj, error: DeadheadError) -> str | None:
    """Return `escalate` or `bind` if the lack of that verb is why the server refused a role or a binding."""
    group, kind = type_of(manifest)
    if group != RBAC_GROUP:
        return None
    if kind in ("Role", "ClusterRole"):
        return "escalate" if _ESCALATION.search(str(error)) else None
    return "bind" if lacks_its_role(manifest, error) or _ESCALATION.search(str(error)) else None
