"""What `ms fit`, `ms evaluate` and `reference fit` share: options, and finding a cohort's scans."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from ai.core.errors import UserError
from ai.core.tables import has_columns
from worker.cli.options import open_service, settings_from

if TYPE_CHECKING:
    from ai.core.checkpoints import Checkpoints
    from worker.cohorts.entries import CohortEntry, Purpose

_RUN = "scans"  # the run that a table may need, in the folder of finished steps

Credit = Annotated[str, typer.Option(help="Data source and terms, for the model card.")]
Work = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Folder that keeps finished steps for later runs. By default they are kept in the "
        "output folder until this run ends.",
    ),
]


def find_entries(
    table: Path, purpose: "Purpose", out: Path, config: Path | None, work: Path | None
) -> Sequence["CohortEntry"]:
    """Return a cohort's scans: a run's, or those of whichever source its table names."""
    from worker.cohorts.entries import Purpose
    from worker.cohorts.files import FILE_COLUMNS, read_cohort
    from worker.cohorts.runs import is_manifest, needs_run, run_entries
    from worker.offline.run_scans import is_run, scans_of

    if table.is_dir() and not is_run(table):
        raise UserError(f"{table} is no output folder of `analyze`: run that on it first.")
    is_for_run = table.is_dir() or is_manifest(table)
    if is_for_run or has_columns(table, FILE_COLUMNS):
        files = [] if is_for_run else read_cohort(table, purpose)
        entries: Sequence[CohortEntry] = files
        if is_for_run or needs_run(files):
            paths, manifest = ([table], None) if table.is_dir() else ([], table)
            with Progress(transient=True) as progress:
                task = progress.add_task("Analysing", total=None)
                scans = scans_of(
                    paths,
                    manifest,
                    settings_from(config),
                    (work or out / "work") / _RUN,
                    lambda done, total: progress.update(task, completed=done, total=total),
                )
            entries = run_entries(scans, purpose, print_excluded)
        return _without_ms(entries) if purpose == Purpose.REFERENCE else entries
    from worker.cohorts.patient_list import LIST_COLUMNS  # this loads the database's tables

    if has_columns(table, LIST_COLUMNS):
        return _stored_entries(table, purpose, out, config)
    raise UserError(f"{table} needs a header row with the columns path and subject, or patient_id.")


def _without_ms(entries: Sequence["CohortEntry"]) -> list["CohortEntry"]:
    """Leave out each scan of a person who is labelled ms in any row."""
    with_ms = {each.person for each in entries if each.has_ms}
    _print_ms_count(len(with_ms))
    return [each for each in entries if each.person not in with_ms]


def _print_ms_count(people: int) -> None:
    if people:
        print(f"People left out because they are labelled ms: {people}.")


def _stored_entries(
    table: Path, purpose: "Purpose", out: Path, config: Path | None
) -> Sequence["CohortEntry"]:
    from ai.models.cards import SegmenterCard
    from worker.cohorts.missing import describe_gaps, fetch_commands
    from worker.cohorts.patient_list import StoredResults, read_list

    patients = read_list(table, purpose)
    settings, database = open_service(config)
    segmenter = SegmenterCard.read(settings.models.segmenter).sha256
    cohort = StoredResults(database, settings.data_dir, purpose, segmenter).gather(patients)
    _print_ms_count(cohort.ms_left_out)
    for line in (*describe_gaps(cohort), *fetch_commands(cohort, settings, database, out, config)):
        print(line)
    people, scans = {each.person for each in cohort.entries}, [e.stored for e in cohort.entries]
    rings = sum(bool(each.findings.ring) for each in scans)
    signed = sum(bool(each.findings.signature) for each in scans)
    print(
        f"Stored scans chosen: {len(scans)}, of {len(people)} people. Rings among them: {rings}; "
        f"signed: {signed}.",
        flush=True,
    )
    return cohort.entries


def clear_work(checkpoints: "Checkpoints", out: Path) -> None:
    """Delete the finished steps that were kept in the output folder."""
    from worker.offline.run_scans import is_run

    if is_run(run := out / "work" / _RUN):
        shutil.rmtree(run)
    checkpoints.clear()


def check_no_model(out: Path) -> None:
    from ai.models.cards import CARD

    if (out / CARD).exists():
        raise UserError(f"{out} holds a model already: choose a new folder.")


def print_excluded(name: str, reason: str) -> None:
    print(f"Excluded {name}: {reason}", flush=True)


def atlas_bar(progress: Progress, title: str, atlases: int = 1) -> Callable[[float], None]:
    """Add a progress bar, and return the function that advances it by a fraction of an atlas.

    The total is slightly low, so that the bar completes despite rounding errors.
    """
    return partial(progress.advance, progress.add_task(title, total=atlases - 1e-9))
