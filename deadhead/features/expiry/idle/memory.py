"""Remembers what each look has found out about an object's deploys, because two sorts of deploy leave no lasting trace.

- A deploy cannot be seen any more once its release or workload has been removed.
- Removing a field from a pod template leaves no time anywhere, unless a controller keeps the workload's history.

So the last deploy and a digest of each template are noted beside the rule's clock, in the object's record.
"""

import orjson

from deadhead.features.expiry.idle.deploys import Deploy
from deadhead.features.expiry.idle.search import Deploys
from deadhead.fleet.clocks import Clocks
from deadhead.kube.objects import Obj, created_at


def last_deploy(found: Deploys, obj: Obj, clocks: Clocks, clock_name: str, now: float) -> Deploy:
    """Return the object's last deploy by this look and the earlier ones, and note it for the next."""
    last = found.last
    reading = clocks.read(clock_name, obj)
    if reading:
        noted = orjson.loads(reading.about)
        last = max(Deploy(*noted["last"]), last, key=lambda deploy: deploy.at)
        for workload, template in found.templates.items():
            digest, changed_at = noted["templates"].get(workload, template)
            if digest != template.digest and changed_at == template.changed_at:
                last = Deploy(max(int(now), last.at), f"a change to the pod template of {workload}")

    templates = {workload: list(template) for workload, template in found.templates.items()}
    note = orjson.dumps({"last": list(last), "templates": templates}, option=orjson.OPT_SORT_KEYS).decode()
    if reading and reading.about != note:
        clocks.amend(clock_name, obj, note)
    elif not reading and (templates or last.at > created_at(obj)):
        clocks.start(clock_name, obj, now, note)
    return last
