"""Runs Celery's command line on Deadhead's app.

`python -m workers worker` does what `celery -A workers worker` does, whatever the working folder holds.
"""

import sys

from workers.celery import app

app.start(sys.argv[1:])
