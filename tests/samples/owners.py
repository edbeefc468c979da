"""The samples of what people ask about one object: `object.postpone`, `object.explain` and `rejection.write`."""

from deadhead.kube.objects import annotations
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import Place
from deadhead.safety.marks import written_rejection
from tests.samples import Sample


class AboutOneObject(Sample):
    """One ConfigMap. These actions belong to no feature, and need no section."""

    @property
    def metadata(self):
        return {"namespace": self.namespace, "name": "a"}

    def sections(self):
        return {}

    def plant(self):
        return [self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata})]


class Postponed(AboutOneObject, action="object.postpone"):
    """The ConfigMap's deletion is postponed by an hour."""

    def fields(self):
        return self.metadata | {"params": {"kind": "cm", "for": "1h"}}

    def worked(self, objects):
        return all("deadhead.io/keep-until" in annotations(self.admin.get(obj)) for obj in objects)


class Explained(AboutOneObject, action="object.explain"):
    """The ConfigMap is explained. The answer is in the status of the event."""

    def fields(self):
        return self.metadata | {"params": {"kind": "cm"}}

    def send(self, **more_fields):
        self.event_id = super().send(**more_fields)
        return self.event_id

    def worked(self, objects):
        [obj] = objects
        return obj["metadata"]["uid"] in str(self.system.ledger.status(self.event_id).details)


class Rejected(AboutOneObject, action="rejection.write"):
    """The ConfigMap's record holds a rejection, which is yet to be written on the object."""

    def plant(self):
        [self.obj] = super().plant()
        place = Place.of(self.obj, "default", "object.expire")

        def reject(_record, now):
            return transitions.rejected(transitions.blank(place, now), "ann", "rejected by ann", now)

        self.system.ledger.objects.change({place.uid: reject})
        return [self.obj]

    def fields(self):
        return self.metadata | {"uid": self.obj["metadata"]["uid"], "params": {"kind": "cm"}}

    def worked(self, objects):
        return all(written_rejection(self.admin.get(obj)) for obj in objects)
