"""Decides whether an object may be deleted. A deletion needs complete, recent evidence that it is allowed.

A feature's rules propose a deletion as a `Verdict`. Three things then happen, in this package:

1. `evidence` reads the facts about the object from its cluster: what covers it, what would go with it, and what could
   not be read. A read that fails is a value in the evidence, never an empty list.
2. `records` supplies what people have said about the object: rejections, postponements and approvals.
3. `decision` turns the verdict, the evidence, the record, the policy and the time into a `Decision`. It reads nothing.

A `Decider` does all three, so start reading in `decider`. `plan`, `explain`, dry runs and every deleting chain get
their answer from one, and the guard writes only what a Decision allows. docs/safety-contract.md states the contract
that this package keeps.

The other modules serve those three:

- `marks`, `managers` and `protection` judge one object by its own metadata, with no request.
- `surveys`, `readings`, `outlines` and `gaps` list a cluster, share the lists and describe what could not be listed.
- `installations` finds the objects, records and hooks of a Helm release.
- `teams` reads whose the dependents are, for a team's own rules.
- `storage` lists the volumes behind claims, and `savings` works out what a deletion frees.
- `keeping` and `blocking` are the decision's checks, and `proposal` is its input.
- `safeguards` merges the warnings and approvals of all rules that match one object.
- `fields`, `policy_fields`, `rule_file_fields` and `field_lookup` catch misspelt fields in a rule's expressions.
- `scope`, `batch`, `backups`, `contents` and `wording` are what the deleting chains share with `plan`.

An object is *covered* by its Namespace and by its owning objects: a keep mark on one of those keeps the object too.
"""
