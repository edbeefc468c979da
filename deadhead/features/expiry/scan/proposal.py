"""Proposes a policy, in dry run, for what a scan has found. `deadhead scan -o policy` prints it."""

from collections.abc import Sequence
from typing import get_args

from deadhead.base.documents import read_file
from deadhead.features.expiry.scan import UNUSED
from deadhead.kube.objects import Obj
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import OptInKind
from deadhead.schema.policy.rules import built_in_rules
from deadhead.schema.results import Outcome, Result

PREFACE = """\
# Nothing is deleted while the mode is dry-run. Read `deadhead plan` before you change it.
# No search sees a program read an object through the API, and no backup has a volume's data.
"""


def propose_policy(results: Sequence[Result], user_policy: Policy) -> Obj:
    """Build a policy with each rule that has found something, narrowed to where it has.

    The clusters and the protected namespaces are taken over from the user's policy.
    """
    findings = [result for result in results if result.outcome is Outcome.WOULD_DELETE or result.due]
    policy: Obj = {"mode": "dry-run", **_fleet_of(user_policy)}
    if protect := _propose_protect(findings, user_policy):
        policy["protect"] = protect

    policy["rules"] = []
    for name in (*built_in_rules(), UNUSED):
        rule_findings = [finding for finding in findings if finding.rule == name]
        if rule_findings:
            policy["rules"].append(_propose_rule(name, rule_findings))
    return policy


def _propose_rule(name: str, findings: list[Result]) -> Obj:
    rule: Obj
    if name == UNUSED:
        kinds = sorted({finding.kind for finding in findings})
        rule = {"name": name, "kinds": kinds, "unused": True, "after": "7d"}
    else:
        rule = {"use": name}

    namespaces = sorted({finding.home_namespace for finding in findings if finding.home_namespace})
    if namespaces:
        rule["namespaces"] = namespaces
    clusters = sorted({finding.cluster for finding in findings})
    if clusters != ["default"]:
        rule["clusters"] = clusters
    return rule


def _propose_protect(findings: list[Result], user_policy: Policy) -> Obj:
    protect: Obj = {}
    if user_policy.protect.namespaces:
        protect["namespaces"] = user_policy.protect.namespaces
    kinds_found = {finding.kind for finding in findings}
    # A Secret needs no entry, which would only let it go without a backup.
    allowed_kinds = [kind for kind in get_args(OptInKind) if kind in kinds_found and kind != "Secret"]
    if allowed_kinds:
        protect["allowKinds"] = allowed_kinds
    return protect


def _fleet_of(user_policy: Policy) -> Obj:
    """Return `clusters` and `discover` as the user wrote them. The parsed policy has made their paths absolute."""
    if not user_policy.files:
        return {}
    policy_file = user_policy.files[0]
    written = read_file(policy_file)[0].value
    return {key: written[key] for key in ("clusters", "discover") if key in written}
