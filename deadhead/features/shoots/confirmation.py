"""Confirms a shoot's deletion to Gardener, and takes that confirmation back.

Gardener deletes a shoot only if an annotation confirms that. A confirmation that is left behind strips the shoot of
this protection, so Deadhead withdraws its own whenever the shoot turns out to stay.
"""

from deadhead.features.shoots.stages import WARNED_AT
from deadhead.kube.mark_keys import HIBERNATED_AT
from deadhead.kube.objects import Obj, annotations

CONFIRMATION = "confirmation.gardener.cloud/deletion"
CONFIRMED_BY_US = "deadhead.io/confirmed"
"""Holds the shoot's UID. It is set together with the confirmation, so that Deadhead never withdraws someone else's."""
DUAL_APPROVAL_REFUSAL = "another subject must perform the deletion"
"""Gardener's words if the project requires that one person confirms a deletion, and another makes it."""

_TRUE_IN_GO = ("true", "True", "TRUE", "t", "T", "1")
"""The spellings that Go's `strconv.ParseBool` reads as true, and so Gardener does."""


def is_confirmed(shoot: Obj) -> bool:
    """Tell whether anyone, Deadhead or a person, has confirmed the deletion."""
    return annotations(shoot).get(CONFIRMATION) in _TRUE_IN_GO


def confirmation_patch(shoot: Obj) -> Obj:
    return {"metadata": {"annotations": {CONFIRMATION: "true", CONFIRMED_BY_US: shoot["metadata"]["uid"]}}}


def withdrawal_patch(shoot: Obj) -> Obj | None:
    """Return the patch that takes back Deadhead's confirmation, or None if the shoot does not have that."""
    if annotations(shoot).get(CONFIRMED_BY_US) != shoot["metadata"]["uid"]:
        return None
    return {"metadata": {"annotations": {CONFIRMATION: None, CONFIRMED_BY_US: None}}}


def has_anything_to_take_back(shoot: Obj) -> bool:
    """Tell whether the shoot is annotated with Deadhead's confirmation, warning or hibernation."""
    present = annotations(shoot)
    return any(key in present for key in (CONFIRMED_BY_US, WARNED_AT, HIBERNATED_AT))
