watcher: deadhead watch
worker: celery -A workers worker
api: deadhead api --port ${API_PORT:-8080}
flower: celery -A workers flower
