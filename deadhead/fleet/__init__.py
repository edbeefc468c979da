"""A policy together with its clusters, and what the layers above need to know about an object on one of them.

Start with `snapshot`, which is what nearly all other code receives: one policy and the fleet at one moment.

- `membership` replaces the snapshot when the policy changes, or when a cluster joins or leaves.
- `sources` discovers clusters in Gardener, in Secrets and in folders.
- `owners` finds the team or person that an object belongs to.
- `selection` applies a rule's namespaces and label selector.
- `clocks` is the interface through which rules read and start an object's timers.
- `redaction` takes an object's values out of a server's messages, with `object_values` and `refusal_wording`.
"""
