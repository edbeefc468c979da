"""The policies that workers have published, so that other processes can answer as the workers would.

A worker stores its policy under the policy's digest, and names that digest in its heartbeat. A command, the HTTP API
or the client may have another policy file or none, and finds the workers' policy here.
"""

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
from deadhead.schema.savings import Prices

LIFETIME = 30 * DAY
"""Seconds for which a policy is kept after it was last published. Sleeping jobs still refer to it by its digest."""


class Policies:
    """The part of the ledger that has the published policies. Workers write them, and every process may read them."""

    def __init__(self, store: Store, processes: Processes) -> None:
        self._redis = store.redis
        self._blobs = BlobStore(store, keys.POLICY)
        self._processes = processes
        self._parsed: dict[str, Policy] = {}

    def publish(self, policy: Policy) -> None:
        """Store a policy, or only renew its expiry if it is stored already."""
        is_stored = self._redis.expire(keys.POLICY.of(policy.digest), LIFETIME)
        if not is_stored:
            self._blobs.put(policy.digest, policy.published(), LIFETIME)

    def get(self, digest: str) -> Policy | None:
        """Return a policy. Return None if it was never published, or has keys that this version does not know."""
        if digest not in self._parsed and (published := self._blobs.get(digest)):
            with suppress(InvalidInput):
                self._parsed[digest] = validate(Policy, published, "the workers' policy", published=True)
        return self._parsed.get(digest)

    def in_use(self, local: Policy) -> list[Policy]:
        """Return the live workers' policies. `local` stands in if there is no worker, and for an unreadable policy."""
        policies = [self._get_or_local(digest, local) or local for digest in self._processes.policies()]
        return policies or [local]

    def in_force(self, local: Policy | None = None) -> Policy | None:
        """Return the policy by which to read what workers have stored.

        That is the first live worker's. Failing that it is `local`, provided that `local` comes from a file.
        """
        digest = next(iter(self._processes.policies()), None)
        if digest is not None and (policy := self._get_or_local(digest, local)):
            return policy
        return local if local and local.files else None

    def prices(self, local: Policy | None = None) -> Prices | None:
        """Return today's prices: those of the policy in force, or else of the last one that workers have had."""
        policy = self.in_force(local)
        if not policy and (last_digest := self._redis.get(keys.REVIEWED_POLICY)):
            policy = self.get(last_digest)
        return policy.prices if policy else None

    def mismatch_warning(self, local: Policy) -> str:
        """Return a warning for someone who has the `local` policy, or an empty string if that is the one in force."""
        if mismatch := self._processes.policy_mismatch():
            return f"{mismatch}. Nothing is written until that is settled"
        other_digests = self._processes.policies().keys() - {local.digest}
        if not other_digests:
            return ""
        digest = other_digests.pop()
        warning = f"the local policy file differs from the running workers' policy, {digest}, which is the one in force"
        if not self.get(digest):
            warning += ", but cannot be read by this version"
        return warning

    def outdated(self, job: Job, policy: Policy) -> bool:
        """Tell whether a resting job might be decided otherwise under `policy`.

        A sleeping job is left alone if the change does not bear on its feature and cluster. For any other job, every
        change counts.
        """
        if job.memory.policy == policy.digest:
            return False
        if job.state is not State.SLEEPING:
            return True
        earlier = self.get(job.memory.policy)
        return not (earlier and earlier.decides_alike(policy, job.event.spec.section, job.cluster))

    def _get_or_local(self, digest: str, local: Policy | None) -> Policy | None:
        """Return the policy with this digest, without asking Redis if `local` is that policy."""
        if local and local.digest == digest:
            return local
        return self.get(digest)
