"""Decides whether an object may be deleted. A deletion needs complete, recent evidence that it is allowed.

A feature's rules propose a deletion as a `Verdict`. Three things then happen, in this package:

1. `evidence` reads the facts about the object from its cluster: what covers it, what would go with it, and what could
   not be read. A read that fails is a value in the evidence, never an empty list.
2. `records` supplies what people have said about the object: rejections, postponements and approvals.
3. `decision` turns the verdict, the evidence, the record, the policy and the time into a `Decision`. It reads nothing.

A `Decider` does all three. `plan`, `explain`, dry runs and every deleting chain get their answer from one, and the
guard writes only what a Decision allows. docs/safety.md states the contract that this package keeps.
"""
