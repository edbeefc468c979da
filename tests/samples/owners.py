from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import Place
from deadhead.safety.marks import written_rejection
from tests.samples import Sample


class Postponed(Sample, action="object.postpone"):
    def sections(self):
        return {}

    def plant(self):
        return [self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata})]

    @property
    def metadata(self):
        return {"namespace": self.namespace, "name": "a"}

    def fields(self):
        return self.metadata | {"params": {"kind": "cm", "for": "1h"}}

    def worked(self, objects):
        return all(
            "deadhead.io/keep-until" in self.admin.get(each)["metadata"].get("annotations", {}) for each in objects
        )


class Explained(Postponed, action="object.explain"):
    def fields(self):
        return self.metadata | {"params": {"kind": "cm"}}

    def send(self, **more):
        self.sent = super().send(**more)
        return self.sent

    def worked(self, objects):
        return objects[0]["metadata"]["uid"] in str(self.system.ledger.status(self.sent).details)


class Rejected(Postponed, action="rejection.write"):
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
