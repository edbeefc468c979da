"""Keeps the backup of an uninstall whole, although each stage finds less to save than the one before.

Each step saves again what is there. What an earlier stage has removed is taken over from the earlier backup. Nothing
else is: a deletion can be held for days, and what people delete meanwhile must not come back with it.
"""

from deadhead.kube.manifests import object_identity
from deadhead.kube.objects import cache_key
from deadhead.ledger.backups import Backups, Stages
from deadhead.safety.decision import Decision
from deadhead.schema.results import SavedObject
from deadhead.schema.savings import Savings


def with_earlier_stages(
    backups: Backups, decision: Decision, contents: list[SavedObject]
) -> tuple[list[SavedObject], Stages]:
    """Complete the contents of a new backup, and describe its stages."""
    releases = {
        cache_key(uninstall.release): uninstall.release["metadata"]["name"] for uninstall in decision.uninstalls
    }
    savings = decision.savings or Savings()
    stages = Stages(releases=dict(releases), freed=savings.freed, retained=savings.retained, holders=savings.holders)
    earlier = backups.get(decision.uid)
    if not (earlier and earlier.stages):
        return contents, stages

    may_have_been_removed: set[str] = set()
    for uid, name in earlier.stages.releases.items():
        # A release that has been installed or upgraded since is whole again, and its old records must stay away.
        if uid not in releases and name in releases.values():
            continue
        own_backup = earlier if uid == decision.uid else backups.get(uid)
        if own_backup and own_backup.stages and own_backup.stages.has_begun:
            may_have_been_removed.update(content.uid for content in own_backup.contents)
            stages.releases[uid] = name
    if not may_have_been_removed:
        return contents, stages

    stages.has_begun = True
    savings = savings.at_least(earlier.stages.savings)
    stages.freed = savings.freed
    stages.retained = savings.retained
    stages.holders = savings.holders
    present = {object_identity(content.outline()) for content in contents}
    removed = [
        content
        for content in earlier.contents
        if content.uid in may_have_been_removed and object_identity(content.outline()) not in present
    ]
    return [*contents, *removed], stages
