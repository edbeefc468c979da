"""Proposes a policy, in dry run, for what a scan has found. `deadhead scan -o policy` prints it.

A rule that can match anything which needs a review asks for approval. A kind that holds data is opened only for the
rule that is about it. Each rule is narrowed to where it has found something.
"""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import yaml

from deadhead.base.documents import read_file
from deadhead.base.text import counted, printable
from deadhead.features.expiry.scan.by_rules import BUILT_IN, DANGLING, PARTLY_BROKEN, UNUSED
from deadhead.features.expiry.scan.findings import ScanResult
from deadhead.features.expiry.scan.totals import total_of
from deadhead.kube.objects import Obj
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome
from deadhead.schema.savings import describe_priced

LINE_WIDTH = 110
EXAMPLES = 3
"""A rule's comment names this many of its findings."""

_PREFACE = (
    "Proposed by `deadhead scan`. Nothing is deleted while the mode is dry-run. "
    "Read `deadhead plan --at +14d` before you change that."
)
_UNUSED_RULES = {
    "ConfigMap": UNUSED,
    "Secret": "unused-secrets",
    "PersistentVolumeClaim": "unused-claims",
    "ServiceAccount": "unused-accounts",
}
_KINDS_TO_OPEN = ("Namespace", "PersistentVolume", "PersistentVolumeClaim")
"""A Secret needs no entry in `allowKinds`, which would only let it go without a backup."""


class _Proposed(NamedTuple):
    """A rule before it is narrowed, with the findings that it would take."""

    rule: Obj
    findings: list[ScanResult]


def propose_policy(findings: Sequence[ScanResult], user_policy: Policy) -> str:
    """Write the policy as YAML, with a comment on each rule. `findings` come with the most expensive first."""
    proposed = [part for each in _rules_for(findings) for part in _split_by_need_of_approval(each) if part.findings]
    text = _comment(_PREFACE) + _dump({"mode": "dry-run", **_taken_over_from(user_policy)})
    text += "rules:\n" if proposed else "rules: []\n"
    for each in proposed:
        rule = _narrowed(each)
        text += "\n" + textwrap.indent(_comment(_explain(rule, each.findings, user_policy)) + _dump([rule]), "  ")

    covered = {finding for each in proposed for finding in each.findings}
    left_over = Counter(finding.category for finding in findings if finding not in covered)
    if left_over:
        categories = ", ".join(f"{count:,} {category}" for category, count in left_over.most_common())
        text += "\n" + _comment(
            f"No rule is proposed for {counted(left_over.total(), 'finding')} that only a person can judge: "
            f"{categories}. `deadhead scan -o html` has their evidence."
        )
    return text


def _rules_for(findings: Sequence[ScanResult]) -> Iterator[_Proposed]:
    matched = [finding for finding in findings if finding.outcome is Outcome.WOULD_DELETE or finding.due]
    for name in BUILT_IN:
        yield _Proposed({"use": name}, [finding for finding in matched if finding.rule == name])
    for kind, name in _UNUSED_RULES.items():
        of_that_kind = [finding for finding in matched if finding.rule == UNUSED and finding.kind == kind]
        yield _Proposed({"name": name, "kinds": [kind], "unused": True, "after": "7d"}, of_that_kind)

    # A cluster-scoped object matches no rule that names namespaces, so those have a rule of their own.
    dangling = [finding for finding in findings if finding.rule == DANGLING and finding.category != PARTLY_BROKEN]
    for name, is_namespaced in ((DANGLING, True), ("dangling-cluster-bindings", False)):
        there = [finding for finding in dangling if bool(finding.namespace) == is_namespaced]
        kinds = sorted({finding.kind for finding in there})
        yield _Proposed({"name": name, "kinds": kinds, "dangling": True, "after": "7d"}, there)


def _split_by_need_of_approval(proposed: _Proposed) -> list[_Proposed]:
    """Give the namespaces with something to review a rule of their own, so that the others need no approval."""
    to_review = {finding.home_namespace for finding in proposed.findings if finding.finding == "review"}
    safe = [finding for finding in proposed.findings if finding.home_namespace not in to_review]
    if not safe:
        return [proposed]
    name = proposed.rule.get("name") or proposed.rule["use"]
    others = [finding for finding in proposed.findings if finding.home_namespace in to_review]
    return [_Proposed(proposed.rule, safe), _Proposed(proposed.rule | {"name": f"{name}-to-review"}, others)]


def _narrowed(proposed: _Proposed) -> Obj:
    """Limit a rule to the places of its findings, and add the safeguards that those call for."""
    rule = dict(proposed.rule)
    findings = proposed.findings
    if namespaces := {finding.home_namespace for finding in findings if finding.home_namespace}:
        rule["namespaces"] = sorted(namespaces)
    clusters = sorted({finding.cluster for finding in findings})
    if clusters != ["default"]:
        rule["clusters"] = clusters
    if kinds_to_open := [kind for kind in _KINDS_TO_OPEN if any(finding.kind == kind for finding in findings)]:
        rule["allowKinds"] = kinds_to_open
    if any(finding.finding == "review" for finding in findings):
        rule["approval"] = True
    return rule


def _explain(rule: Obj, findings: list[ScanResult], user_policy: Policy) -> str:
    """Say what a rule has found, and how to enforce it."""
    prices = user_policy.prices
    amounts = describe_priced(total_of(findings, prices), prices.currency if prices else None)
    found = counted(len(findings), "object") + (f" with {amounts}" if amounts else "")
    examples = ", ".join(finding.subject for finding in findings[:EXAMPLES])
    sentences = [f"Found {found}{', such as' if len(findings) > EXAMPLES else ':'} {examples}."]
    if any(finding.retained for finding in findings):
        sentences.append("A retained disk stays billed until it is also deleted at its provider.")
    sentences.append("To enforce it, set `mode: enforce` at the top, and `mode: dry-run` on each rule that is to wait.")
    if rule.get("approval"):
        sentences.append("Each deletion then waits for `deadhead approve`.")
    return " ".join(sentences)


def _taken_over_from(user_policy: Policy) -> Obj:
    """Return the parts of the user's policy that still apply. The parsed policy has made its paths absolute."""
    written = read_file(user_policy.files[0])[0].value if user_policy.files else {}
    parts = {key: written[key] for key in ("clusters", "discover", "schedule", "budget") if key in written}
    # The teams' own rules are left out, or they would be enforced unseen and without the policy's other safeguards.
    if user_policy.owner_sources:
        parts["owners"] = {"from": user_policy.owner_sources}
    if user_policy.protect.namespaces:
        parts["protect"] = {"namespaces": user_policy.protect.namespaces}
    if user_policy.prices:
        parts["prices"] = user_policy.prices.model_dump(exclude_unset=True)
    return parts


def _comment(text: str) -> str:
    """Wrap text as a comment. A line break in an object's name cannot end that."""
    lines = textwrap.wrap(printable(text), LINE_WIDTH, break_on_hyphens=False, break_long_words=False)
    return "".join(f"# {line}\n" for line in lines)


def _dump(value: object) -> str:
    """Write YAML with one key on each line, and with each list of names in brackets."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=LINE_WIDTH)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: list[object]) -> yaml.SequenceNode:  # type: ignore[override]
        has_only_names = all(isinstance(entry, str) for entry in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=has_only_names)


_Dumper.add_representer(list, _Dumper.represent_list)
