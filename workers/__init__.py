"""The Celery app, the dispatcher, and one module of steps for each chain."""

import gc

gc.set_threshold(20_000)  # Imports and long lists make many objects and little garbage.
