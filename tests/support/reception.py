"""The listener with its database, in the test's own process."""

from contextlib import contextmanager

from worker.receiving.reception import Reception
from worker.storage.spool import Spool


@contextmanager
def reception(settings, database):
    made = Reception(settings, database, Spool(settings.data_dir))
    ae = made.listener.start("127.0.0.1", settings.ports())
    try:
        yield made
    finally:
        ae.shutdown()
        made.refusals.record()
