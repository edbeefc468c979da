"""What runs in a Celery worker: the chains, the engine that runs their steps, and the guard that makes their writes."""

import gc

gc.set_threshold(20_000)  # Imports and long lists make many objects and little garbage.
