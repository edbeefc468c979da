"""Turns events into jobs, sends due jobs to Celery, and runs their steps. The engine knows no feature.

Every worker has a dispatcher beside its Celery pool. The dispatcher reads events from the Redis stream and records each
as a job in the work queue, or merges it into the job that its object already has. When a job is due and its turn has
come, some worker's dispatcher leases it, and sends its remaining steps to the broker as one Celery chain.

Any worker may receive a step's message. The message holds the job's id and lease token, and nothing else that matters.
The worker checks the token against the job's record, so a repeated or outdated message does nothing. It checks the job
against its own policy and clusters, runs the step's function, and renews the lease meanwhile. Then it stores the step's
results, its notices and the job's next state in one Redis transaction.

A step that must wait does not hold its worker. It gives its job a due time, which ends the Celery chain, and a
dispatcher sends a new chain when that time has come. A crash needs no handling of its own: nobody renews the lease, so
the job is due again ten seconds later. This is why every step must be harmless to repeat.

To write a chain, read these:

- `step`, `chain`: how steps and chains are declared.
- `context`, `children`: what a step works with, and how it starts other jobs.
- `endings`: what a step returns.

To follow a job through the engine, read these in order:

- `dispatcher`: the loops of a worker. They call `intake` for events, `looks` for the object records that are due,
  `clusters` for the fleet and `routes` for waiting notices. All of them share the process's `runtime`.
- `execute`: runs one step. `leases` keeps its lease alive, and `prechecks` may decide not to run it.
- `recorder`, `announcements`, `next_state`: what is stored when the step has ended.

`delivery` has the steps that send notices, `health` answers Kubernetes' probes, and `compat` has every use of Celery's
or kombu's internals.
"""
