"""The policies that workers have published, by digest, so that other processes can answer as they would."""

from contextlib import suppress

from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.processes import Processes
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.store import Store
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy

LIFETIME = 30 * DAY


class Policies:
    def __init__(self, store: Store, processes: Processes) -> None:
        self._redis, self._blobs, self._processes = store.redis, BlobStore(store, keys.POLICY), processes
        self._read: dict[str, Policy] = {}

    def publish(self, policy: Policy) -> None:
        if not self._redis.expire(keys.POLICY.of(policy.digest), LIFETIME):
            self._blobs.put(policy.digest, policy.published(), LIFETIME)

    def get(self, digest: str) -> Policy | None:
        """None if it was never published, or by a version that knows more keys."""
        if digest not in self._read and (published := self._blobs.get(digest)):
            with suppress(InvalidInput):
                self._read[digest] = validate(Policy, published, "the workers' policy", published=True)
        return self._read.get(digest)

    def in_use(self, local: Policy) -> list[Policy]:
        """Those of the live workers; or `local`, where there is no worker or its policy cannot be read."""
        found = (
            local if digest == local.digest else self.get(digest) or local for digest in self._processes.policies()
        )
        return list(found) or [local]

    def in_force(self, local: Policy | None = None) -> Policy | None:
        """For reading what workers have stored: theirs, or else `local` if that is from a file."""
        theirs = (
            local if local and digest == local.digest else self.get(digest) for digest in self._processes.policies()
        )
        return next(theirs, None) or (local if local and local.files else None)

    def remark(self, local: Policy) -> str:
        """What to tell someone who has the `local` policy. Empty if that is the one in force."""
        if dispute := self._processes.dispute():
            return f"{dispute}. Nothing is written until that is settled"
        for digest in self._processes.policies().keys() - {local.digest}:
            counts = "theirs counts" if self.get(digest) else "theirs counts but cannot be read by this version"
            return f"the local policy file differs from the running workers' policy, {digest}; {counts}"
        return ""

    def outdated(self, job: Job, policy: Policy) -> bool:
        """Whether a resting job might be decided otherwise under `policy`."""
        if job.memory.policy == policy.digest:
            return False
        earlier = self.get(job.memory.policy) if job.state is State.SLEEPING else None
        return not (earlier and earlier.decides_alike(policy, job.event.spec.section, job.cluster))
