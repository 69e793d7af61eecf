"""Analysis jobs: their states, and Celery."""
