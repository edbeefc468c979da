"""Making things worse never deletes more, and that property needs each of the contract's six rules."""

from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings

from deadhead.safety.evidence import SearchResult
from tests.worsening.cases import WORSENINGS, cases, check
from tests.worsening.in_memory import losses_in

EXAMPLES = 500

# These are promises of docs/safety-contract.md. Each has the worsening that shows its absence, the name to patch in
# order to switch it off, and what to patch that name with.
SWITCHED_OFF = {
    "a failed read holds": ("a read fails or is slow", "deadhead.safety.evidence.Evidence.gaps", lambda _: []),
    "a misspelt field holds": (
        "a misspelt field",
        "deadhead.features.expiry.rules.matching.unknown_field",
        lambda *_: None,
    ),
    "the strictest safeguard wins": (
        "a safeguard",
        "deadhead.features.expiry.verdicts.under_every_safeguard",
        lambda winner, _: winner,
    ),
    "a keep mark counts however it is spelt": (
        "a keep mark",
        "deadhead.safety.marks.is_keep_key",
        lambda key: key == "deadhead.io/keep",
    ),
    "a keep mark covers contents and dependents": (
        "a keep mark",
        "deadhead.safety.evidence._ObjectReader.covers_of",
        lambda *_: SearchResult(),
    ),
    "what goes with an object counts": (
        "a keep mark",
        "deadhead.safety.evidence._ObjectReader.dependents_of",
        lambda *_: SearchResult(),
    ),
    "a claim's volume counts": ("a keep mark", "deadhead.safety.evidence.STORAGE_OF", {}),
    "what is managed is left alone": ("a manager", "deadhead.safety.managers._flux", lambda _: None),
    "a clock counts only what was seen": (
        "a read fails or is slow",
        "deadhead.features.expiry.rules.first_match.FirstMatch._still_counts",
        lambda *_: True,
    ),
}


def the_property(worsening, **hypothesis_settings):
    """Return a function that checks the property for one worsening.

    Hypothesis takes its seed from the source of `holds`. After an edit to that function or to the strategies, the
    examples differ, and must still find each rule that is switched off.
    """

    @settings(**hypothesis_settings)
    @given(cases(worsening))
    def holds(case):
        check(case, losses_in)

    return holds


@pytest.mark.parametrize("worsening", WORSENINGS)
def test_making_things_worse_never_deletes_more(worsening):
    the_property(worsening, max_examples=EXAMPLES)()


@pytest.mark.parametrize("rule", SWITCHED_OFF)
def test_the_property_fails_when_a_rule_is_switched_off(rule):
    worsening, target, replacement = SWITCHED_OFF[rule]
    holds = the_property(worsening, max_examples=EXAMPLES, phases=[Phase.generate], report_multiple_bugs=False)

    with patch(target, replacement), pytest.raises(AssertionError, match=r"more has gone|in spite of"):
        holds()
