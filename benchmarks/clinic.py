"""Time a clinic's day: the first scan after a start, a patient's sixth visit, and a backlog.

Usage: python -m benchmarks.clinic [CUBE.dcm...]
"""

from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from sqlalchemy import select

from ai.core.anatomy import Eye
from ai.core.findings import Findings
from ai.core.volume import Volume
from benchmarks.cubes import SMALLEST, write_phantom
from benchmarks.service import Service, temp_service
from benchmarks.tables import Metrics, print_columns
from dicom_io.reading.scan import read_scan
from dicom_io.writing.tomogram import build_tomogram
from worker.db.tables import Comparison, Result

_EARLIER_VISITS, _ROUNDS, _BACKLOG = 5, 3, 12


def first_scan(cube: Path, service: Service) -> Metrics:
    """Time the first scan of a service that has just said that it is ready, and the next ones."""
    first, *later = (service.job_s(cube) for _ in range(1 + _ROUNDS))
    return {
        "A new patient, s": median(later),
        "The first scan after `Ready`, s": first,
        "- over a new patient's": first / median(later),
    }


def second_eye(cube: Path, service: Service) -> Metrics:
    """Time the left eye at visits that follow at least five with both eyes, and a new patient in
    turns with it. The left eye is the right one mirrored, and each scan has noise of its own.
    """
    volume, rounds = read_scan(cube).volume, []
    for visit in range(_EARLIER_VISITS + _ROUNDS):
        for eye in Eye:
            sent = service.store(_write_visit(replace(volume, eye=eye), visit, service.folder))
            if visit >= _EARLIER_VISITS:
                seconds = service.finished() - sent
        if visit >= _EARLIER_VISITS:
            _check_was_compared(service)
            rounds.append((seconds, seconds / service.job_s(cube)))
    seconds, ratio = map(median, zip(*rounds, strict=True))
    return {
        "The second eye, after five visits, s": seconds,
        "- over a new patient's, in turns": ratio,
    }


def _write_visit(volume: Volume, visit: int, folder: Path) -> Path:
    noise = np.random.default_rng([visit, ord(volume.eye)]).integers(0, 2, volume.bscans.shape)
    scan = build_tomogram(replace(volume, bscans=volume.bscans ^ noise.astype(volume.bscans.dtype)))
    scan.StudyDate, scan.PatientBirthDate = f"{2010 + visit}0601", "19700101"
    scan.save_as(path := folder / "visit.dcm", enforce_file_format=True)
    return path


def _check_was_compared(service: Service) -> None:
    with service.database.begin() as session:
        last = session.scalars(select(Result).order_by(Result.id.desc())).first()
        is_paired = session.scalar(select(Comparison.id).filter_by(left_result_id=last.id))
    findings = Findings.model_validate(last.findings)
    if not (is_paired and findings.change) or findings.not_compared:
        raise SystemExit("The eye was not compared with its fellow and each earlier visit.")


def scans_an_hour(cube: Path, service: Service) -> Metrics:
    """Send scans without a pause, and time them from the first C-STORE to the last result."""
    workers = service.settings.worker.concurrency
    started = min(service.send(cube) for _ in range(_BACKLOG))
    rate = 3600 * _BACKLOG / (service.finished() - started)
    return {f"Scans an hour, `concurrency = {workers}`": rate}


def measure(cube: Path) -> Metrics:
    with temp_service(orthanc=True) as service, service.started():
        service.wait_until_ready()
        found = first_scan(cube, service) | second_eye(cube, service) | scans_an_hour(cube, service)
    with temp_service(orthanc=True, concurrency=2) as service, service.started():
        service.wait_until_ready()
        return found | scans_an_hour(cube, service)


def main(
    cubes: Annotated[list[Path] | None, typer.Argument(help="Default: a synthetic cube.")] = None,
) -> None:
    with TemporaryDirectory() as folder:
        paths = cubes or [write_phantom(SMALLEST, Path(folder))]
        print_columns({path.stem: measure(path) for path in paths})


if __name__ == "__main__":
    typer.run(main)
