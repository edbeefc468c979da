watcher: deadhead watch
worker: celery -A workers worker
flower: celery -A workers flower
