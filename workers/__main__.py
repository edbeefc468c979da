"""`python -m workers worker` is `celery -A workers worker`, whatever the working folder holds."""

import sys

from workers.celery import app

app.start(sys.argv[1:])
