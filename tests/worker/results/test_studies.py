"""A study's objects, in any order, through the service's worker. Only the network is left out."""

import re
from dataclasses import replace

import pytest
from sqlalchemy import update

from ai.core.anatomy import Eye
from dicom_io.writing.tomogram import as_tomogram
from tests.support import reports
from tests.support.builders import (
    measures,
    on_localizer,
    split,
    tiny_scan,
    with_localizer,
    without_patient_geometry,
)
from tests.support.peers import validator_errors
from tests.support.queries import audit
from tests.support.site import Site
from worker.admin.withdrawing import withdraw
from worker.db.tables import Delivery
from worker.delivery import rejecting
from worker.delivery.outbox import retry_undelivered
from worker.jobs import runner
from worker.pipeline import visit_reports
from worker.storage.spool import Spool


@pytest.fixture
def site(service_settings, database, analysis, plain_pages):
    return Site(service_settings, database, analysis)


@pytest.fixture
def cube(phantom):
    return without_patient_geometry(on_localizer(as_tomogram(phantom.volume)))


@pytest.mark.parametrize("late", [False, True])
def test_a_localizer_that_is_needed_may_come_before_or_after(site, cube, phantom, late):
    photo = with_localizer(cube, aspect=1.5)
    site.send(*((cube, photo) if late else (photo, cube)))
    (result,), (volume,) = site.results(cube), site.volumes
    assert (result["outcome"], result["cautions"], len(site.owed("sr"))) == ("analyzed", [], 1)
    assert volume.raster.between_mm == pytest.approx(phantom.volume.raster.between_mm)


def test_a_localizer_that_changes_nothing_makes_no_second_result(site, cube):
    photo = with_localizer(cube)
    site.send(cube, photo)
    assert (len(site.volumes), len(site.rows(Delivery, kind="sr"))) == (1, 1)


def test_a_localizer_that_comes_during_the_analysis_is_heeded_before_anything_is_sent(site, cube):
    photo = with_localizer(cube, PatientOrientation=["L", "H"])
    site.meanwhile.append(lambda: site.receive(photo))
    site.send(cube)
    first, second = site.volumes
    assert (first.bscans == second.bscans[::-1]).all()
    assert len(site.rows(Delivery, kind="sr")) == 1
    assert len(list((site.settings.data_dir / "results").iterdir())) == 4


def test_a_result_that_a_late_localizer_overturns_is_replaced_and_says_so(site, cube):
    del measures(cube).SliceThickness
    photo = with_localizer(cube, aspect=1.1)
    site.send(cube)
    with site.database.begin() as session:
        session.execute(update(Delivery).filter_by(kind="sr").values(state="delivered", tries=1))
    site.send(photo)
    with site.database.begin() as session:
        retry_undelivered(session)
    assert len(site.results(cube)) == 1
    assert [each.state for each in site.rows(Delivery, kind="pdf")] == ["canceled", "pending"]
    assert "Disregard the earlier results" in reports.texts(site.owed("sr")[0])
    assert site.rejected() == [site.rows(Delivery, kind="sr")[0].sop_instance_uid]


def test_a_part_that_passed_for_a_cube_is_taken_back_with_its_comparison(site, phantom):
    whole = as_tomogram(
        replace(phantom.volume, bscans=phantom.volume.bscans[[*range(25), 0, 0, 0]])
    )
    first, rest = split(whole, range(25), range(25, 28))
    site.send(as_tomogram(replace(phantom.volume, eye=Eye.LEFT)), first)
    assert len(site.owed("comparison")) == 1
    site.send(rest)
    for part in (first, rest):
        (result,) = site.results(part)
        assert (result["outcome"], result["thickness_um"]) == ("skipped", None)
        assert "split over several" in result["reason"]
    assert (site.owed("comparison"), len(site.owed("sr")), site.pages()) == ([], 1, [b"L"])
    assert [each["superseded"] for each in audit(site.database, "comparisons")] == [True]


def test_an_overturned_eye_is_withdrawn_and_taken_off_the_other_eyes_page(site, cube, phantom):
    photo = with_localizer(cube, ImageLaterality="L")
    site.send(cube, as_tomogram(replace(phantom.volume, eye=Eye.LEFT)))
    assert site.pages() == [b"R", b"R L"]
    with site.database.begin() as session:
        sent = update(Delivery).filter_by(scan_id=1)
        session.execute(sent.values(state="delivered", tries=1))
    site.send(photo)
    assert (site.pages(), site.owed("comparison")) == ([b"L"], [])
    withdrawal, _ = site.owed("sr")
    assert re.search("different eyes.*Disregard the earlier", reports.texts(withdrawal))
    assert validator_errors(withdrawal.filename) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sibling_with_a_broken_header_fails_alone(site, cube):
    sloppy = tiny_scan(
        StudyInstanceUID=cube.StudyInstanceUID, SeriesInstanceUID=cube.SeriesInstanceUID
    )
    sloppy.NumberOfFrames = [12, 12]
    site.send(sloppy, cube)
    assert "Number of Frames" in site.results(sloppy)[0]["reason"]
    assert site.results(cube)[0]["outcome"] == "analyzed"


def test_the_second_eyes_page_shows_both(site, phantom):
    site.send(*(as_tomogram(replace(phantom.volume, eye=eye)) for eye in (Eye.LEFT, Eye.RIGHT)))
    assert site.pages() == [b"L", b"R L"]
    both = site.owed("pdf")[1]
    assert (both.ImageLaterality, len(both.SourceInstanceSequence)) == ("B", 2)


def test_two_eyes_that_finish_together_still_get_a_page_of_both(site, phantom, monkeypatch):
    right, left = (as_tomogram(replace(phantom.volume, eye=eye)) for eye in Eye)
    process, others = runner.process, [left]

    def overtaken(*arguments, **options):
        done = process(*arguments, **options)
        site.send(*[others.pop() for _ in others])
        return done

    monkeypatch.setattr(runner, "process", overtaken)
    site.send(right)
    assert site.pages() == [b"L", b"R L"]


def test_no_object_is_rendered_while_a_transaction_is_open(site, phantom, monkeypatch):
    engine, rendered = site.worker._database.kw["bind"], []

    def watch(module, name):
        def checked(*arguments, render=getattr(module, name), **options):  # noqa: B008
            pools = engine.pool, site.database.kw["bind"].pool
            rendered.append((name, sum(each.checkedout() for each in pools)))
            return render(*arguments, **options)

        monkeypatch.setattr(module, name, checked)

    watch(visit_reports, "build_comparison"), watch(rejecting, "build_rejection")
    site.send(*(as_tomogram(replace(phantom.volume, eye=eye)) for eye in Eye))
    site.as_if_delivered()
    withdraw(site.database, Spool(site.settings.data_dir), 1, "The wrong patient.")
    assert set(rendered) == {("build_comparison", 0), ("build_rejection", 0)}
