"""A policy, in dry run, for what a scan has found."""

from collections.abc import Sequence
from typing import get_args

from deadhead.base.documents import read_file
from deadhead.features.expiry.scan import UNUSED
from deadhead.kube.objects import Obj
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import OptedIn
from deadhead.schema.policy.rules import built_in_rules
from deadhead.schema.results import Outcome, Result

PREFACE = """\
# Nothing is deleted while the mode is dry-run. Read `deadhead plan` before you change it.
# No search sees a program read an object through the API, and no backup has a Secret or a volume's data.
"""


def proposal(results: Sequence[Result], own: Policy) -> Obj:
    """It has the clusters and the protected namespaces of the `own` policy."""
    found = [each for each in results if each.outcome is Outcome.WOULD_DELETE or each.due]
    rules = []
    for name in (*built_in_rules(), UNUSED):
        if not (its := [each for each in found if each.rule == name]):
            continue
        kinds = sorted({each.kind for each in its})
        rule: Obj = {"name": name, "kinds": kinds, "unused": True, "after": "7d"} if name == UNUSED else {"use": name}
        if namespaces := sorted(
            {each.name if each.kind == "Namespace" else each.namespace for each in its} - {None}, key=str
        ):
            rule["namespaces"] = namespaces
        if (clusters := sorted({each.cluster for each in its})) != ["default"]:
            rule["clusters"] = clusters
        rules.append(rule)
    allowed = [kind for kind in get_args(OptedIn) if any(each.kind == kind for each in found)]
    protect = {key: value for key, value in (("namespaces", own.protect.namespaces), ("allowKinds", allowed)) if value}
    return {"mode": "dry-run", **_fleet_of(own), **({"protect": protect} if protect else {}), "rules": rules}


def _fleet_of(own: Policy) -> Obj:
    """As its file has them."""
    written = read_file(own.files[0])[0].value if own.files else {}
    return {key: written[key] for key in ("clusters", "discover") if key in written}
