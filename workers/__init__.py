"""The Celery app, the dispatcher, and one module of steps for each chain."""
