"""What runs in a Celery worker: the chains, the engine that runs their steps, and the guard that makes their writes."""

import gc

gc.set_threshold(200_000)  # Above what a page of a list takes: it makes many objects and no cycles.
