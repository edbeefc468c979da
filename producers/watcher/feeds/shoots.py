"""Shoots, for shoot.retire."""

from collections.abc import Hashable
from functools import partial

from deadhead.events import Event
from deadhead.gardener.shoots import SHOOT, deletion_failed
from deadhead.gardener.stages import woken
from deadhead.kube.objects import Obj, annotations, labels, terminating
from deadhead.kube.selectors import Selector
from deadhead.kyma.marks import routing
from deadhead.protection import KEEP, KEEP_UNTIL
from deadhead.surveys import shoot_survey
from producers.watcher import Watcher
from producers.watcher.follower import Source


def watch(watcher: Watcher) -> None:
    if not (settings := watcher.policy.shoots):
        return
    survey, selector = shoot_survey(watcher.policy), Selector.parse(settings.selector)

    def mark(shoot: Obj) -> Hashable:
        """Not its age, which is a due time, and nothing that we write ourselves."""
        marks = annotations(shoot)
        protection = marks.get(KEEP), marks.get(KEEP_UNTIL), selector.matches(labels(shoot)), woken(shoot)
        return hash((*protection, routing(shoot), terminating(shoot), deletion_failed(shoot)))

    for namespace in survey.namespaces:
        sweep = Event(action="shoot.retire", cluster=settings.cluster, namespace=namespace)
        watcher.follow(Source(settings.cluster, SHOOT, sweep, mark, partial(survey.event, settings.cluster), namespace))
