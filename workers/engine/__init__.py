"""Turns events into jobs, sends due jobs as Celery chains, and runs their steps. It knows no feature."""
