"""The durable work queue: one record for each action on an object, with its due time, lease and attempts.

Celery only carries the steps that are running now. docs/architecture.md says why it is not enough by itself.
"""
