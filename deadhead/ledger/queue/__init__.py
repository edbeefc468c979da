"""A durable work queue, like a controller's, but shared by all workers and kept in Redis.

**Jobs.** A job is one action on one target, such as `shoot.retire` on one shoot. Its id is a hash of its event, so
repeated events merge into one job. A job that needs a worker has a due time. Waiting of any length is just a later due
time, so a job that waits holds no worker and survives every restart.

**Leases.** Each worker's dispatcher asks the `Scheduler` for due jobs. The scheduler leases a job: it gives the job a
random lease token (the stored field `claim`), and moves the due time `LEASE` seconds ahead. The dispatcher then sends
the job's steps to Celery as a chain, and every message carries the token. A step begins, writes to a cluster and ends
only if its token is still the job's. While a step runs, its worker keeps renewing the lease.

There is no separate recovery code. If a worker dies or Celery loses a message, nobody renews the lease, so the job
falls due and is leased again with a new token. A late or repeated message then has an old token, and does nothing.

**States.** An event makes a job queued, and a lease makes it running. When it gives the lease up, it is:

| State | And then |
|---|---|
| retrying, waiting | It goes on at the same step when it is due |
| sleeping, held, stuck, parked | It starts again at its first step when it is due, or an event or a person wakes it |
| finished, cancelled | It has ended, and its record expires unless a new event starts it again |

**Order and fairness.** Of the jobs whose events name an object, only one runs at a time, and its requests run in the
order of their arrival. A sweep or a subtask can still reach that object meanwhile. Due jobs wait in lanes, one for each
cluster and action. The lane with the fewest running jobs goes next, so a storm in one lane does not starve the others.

**Changes.** A job is one JSON record, and several indexes point to it. Nothing is locked. A process reads the record,
changes a copy, and commits with one Lua script, which writes only if the record is still as it was read. If another
process was quicker, the change is made again on the newer record.

The queue does not know what a step does. It stores a job's `Memory` without reading it.

Read the modules in this order:

- `job` has the record and its state machine, with no Redis.
- `transaction`, `storage` and `indexes` commit a changed record together with the keys that point to it.
- `jobs` has what senders and workers do to a job, and `controls` what operators do.
- `scheduler` and `turns` choose the jobs that run next.
- `requests` keeps an older desired state from replacing a newer one.
"""
