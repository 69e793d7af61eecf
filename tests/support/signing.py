"""Sign a scan of a Site as a reviewer would, and run the job that follows."""

from worker.db.tables import Result
from worker.review import signing
from worker.trail.actions import Actor, Via
from worker.trail.writing import acting_as


def sign(site, *scans, **request):
    database = acting_as(site.database, Actor("rita", Via.TOKEN))
    for scan in scans:
        (result,) = site.rows(Result, scan_id=scan, superseded=False)
        wanted = signing.SignRequest(result=result.id, revision=0, **request)
        signing.sign(site.settings, database, scan, wanted)
        site.work()
