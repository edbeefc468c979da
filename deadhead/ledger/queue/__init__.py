"""A durable work queue, like a controller's, but shared by all workers and kept in Redis.

A job is work in progress: one action on one target, with a due time. The scheduler leases a due job to a worker, which
sends its steps to Celery. Each step runs under the lease's claim, and its end stores where the job goes next. If the
worker dies, the lease runs out and the job is due again. Celery only carries the steps that are running now.

The queue does not know what a step does. It stores a job's `Memory` without reading it.
"""
