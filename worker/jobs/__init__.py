"""Run analyses as Celery tasks: publish queued scans, process them, recover from lost workers."""
