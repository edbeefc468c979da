"""What an operator or an owner can do with Deadhead, as plain functions.

The commands, the Python client, the HTTP API and the console hold no logic of their own. Each parses its input, calls a
function of this package and presents the answer, so all four behave alike.

Start with `subjects`, which has two ideas that the other modules share: how a person names an object, and how a
function is told what its caller may see. Many functions also take `by`, the caller's name for the audit log.

These modules need only the ledger:

- `objects`, `jobs` and `history` list the object records, the jobs and the audit log. `states` parses their filters
  by state, `job_contents` finds the objects that a job is about, and `waiting` waits for jobs to settle.
- `history_pages` prepares audit records to be shown, and `archive_access` says who waits for the archive.
- `object_search`, `history_search` and `object_view` serve the console's lists, and its page about one object.
- `retention` tells whether Redis can keep history for as long as the policy asks.
- `report`, `overview` and `rules` sum those up for people.
- `approvals` approves and rejects deletions, and `holds` pauses and resumes.
- `restore` and `via_worker` make the events that ask a worker to restore, postpone or explain.

These modules judge objects by the policy, and write nothing to a cluster:

- `plan` judges every object of a cluster, `explain` one object, and `offline` manifests from files. `budgets` notes
  where a plan exceeds a budget.
- `clusters` lists the fleet, with the results of `cluster_checks`.
- `permissions` works out the rights that a policy needs, and `roles` turns them into RBAC roles.
"""
