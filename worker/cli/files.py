"""The `analyze` and `segment` commands, which work on files without the service."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ai.core.errors import UserError
from worker.cli.options import Config, settings_from
from worker.core.enums import DEFAULT_KINDS, RESULT_KINDS, AnalysisKind, ObjectKind
from worker.offline.workers import Worker

if TYPE_CHECKING:
    from pydicom import Dataset

    from dicom_io.reading.media import Found
    from worker.offline.manifest import Manifest

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        help="Files, folders or DICOMDIRs: DICOM, .vol, .e2e, HEYEX XML, .fda, .fds, .img, and "
        "with a manifest TIFF, numbered pictures, NIfTI or .npy.",
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder to write the results to.")]
ManifestFile = Annotated[
    Path | None,
    typer.Option(
        metavar="CSV",
        help="Table of each file's subject, visit and group, and of any eye, spacing or direction "
        "that the file lacks.",
    ),
]
_NOTHING = "none"
_PRIVATE = 0o077  # the umask: the outputs hold patient data
_ARRAYS = ("surfaces", "maps")


def analyze(
    paths: Paths,
    out: Out,
    manifest: ManifestFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    report_ms: Annotated[
        bool, typer.Option("--report-ms", help="Add the PDF's optic nerve page, and the MS score.")
    ] = False,
    objects: Annotated[
        str,
        typer.Option(
            help=f"What to write for each scan: any of {', '.join([*RESULT_KINDS, *_ARRAYS])}; or "
            f"{_NOTHING}."
        ),
    ] = ",".join(DEFAULT_KINDS),
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes to use. Default: one for each core.")
    ] = None,
    config: Config = None,
) -> None:
    """Analyse cubes and rings in files, without the service: a table, a contact sheet and reports.

    A patient's eyes and visits among the files are compared. The same command goes on where it was
    stopped, and does only changed files again. Exits with 1 if a scan fails.
    """
    os.umask(_PRIVATE)
    worker = Worker(fork=True)  # it imports torch, while this process lists the scans

    from worker.audit.study_table import StudyRow, write_table
    from worker.cli import run_output
    from worker.offline.batch import DICTIONARY, OTHERS, SHEET, TABLE, FileBatch
    from worker.offline.contact_sheet import Section, write_sheet
    from worker.offline.jobs import ArrayKind, RunOptions
    from worker.offline.run_folder import RunFolder

    kinds, settings = _kinds(objects), settings_from(config)
    options = RunOptions(
        settings.models,
        frozenset(ObjectKind(each) for each in kinds if each not in _ARRAYS),
        frozenset(ArrayKind(each) for each in kinds if each in _ARRAYS),
        frozenset(AnalysisKind if report_ms else [AnalysisKind.RETINA]),
        settings.reports.paper,
        settings.worker.time_limit_s,
    )
    (found, table), folder = _inputs(paths, manifest, out), RunFolder(out)
    with folder.locked():
        with run_output.progress_bar(is_quiet=as_json) as progress:
            batch = FileBatch(found.sources, table, folder, options)
            StudyRow.columns()  # this imports SciPy, which costs no time until the worker is ready
            progress.follow(batch.run(jobs, worker), batch.pending, len(batch.scans))
        batch.finish()
        write_table(folder, out / TABLE, out / DICTIONARY)
        counts = write_sheet(folder, out / SHEET)
        (out / OTHERS).write_bytes(b"".join(bytes(each) + b"\n" for each in found.others))
        if as_json:
            run_output.print_json(folder)
        else:
            run_output.print_results(folder, counts, found.others)
    if counts[Section.FAILED]:
        raise typer.Exit(1)


def segment(paths: Paths, out: Out, manifest: ManifestFile = None, config: Config = None) -> None:
    """Segment any B-scans in files, including line scans, and write only a SEG for each scan.

    Exits with 1 if a scan fails.
    """
    from ai.core.errors import PoorScanError
    from ai.models.segmenter_folder import load_segmenter
    from dicom_io.core.errors import NotAnalyzableError
    from worker.audit.formats import printable
    from worker.offline.converting import converted, error_findings, save_objects
    from worker.offline.planning import plan_scans
    from worker.pipeline.processing import segment_only

    def save(kind: ObjectKind, dataset: "Dataset") -> Path:
        return out / save_objects({kind: dataset}, out)[kind]

    os.umask(_PRIVATE)
    models, (found, table) = settings_from(config).models, _inputs(paths, manifest, out)
    (segmenter, card), failed = load_segmenter(models.segmenter, models.runtime), False
    out.mkdir(parents=True, exist_ok=True)
    for scan in plan_scans(found.sources, table):
        name = printable(scan.name)
        try:
            source = converted(scan, to_measure=False)
            path = save(ObjectKind.SOURCE, source) if source else scan.source.path
            del source  # it holds the pixels
            seg = segment_only(path, segmenter, card)
        except NotAnalyzableError as reason:
            print(f"{name}: skipped. {reason}")
        except Exception as error:  # the next file is unaffected
            why = error if isinstance(error, PoorScanError) else error_findings(error).reason
            print(f"{name}: failed. {why}", file=sys.stderr)
            failed = True
        else:
            print(f"{name}: wrote {save(ObjectKind.SEG, seg)}", flush=True)
            del seg  # it holds the labels, which would add to the next scan's memory
    if found.others:
        print(f"Files that are not scans: {len(found.others)}.")
    if failed:
        raise typer.Exit(1)


def _kinds(listed: str) -> set[str]:
    """Parse the value of --objects."""
    names, known = set(re.findall(r"[^\s,;]+", listed.lower())), [*RESULT_KINDS, *_ARRAYS]
    if names != {_NOTHING} and names.difference(known):
        raise UserError(f"--objects takes any of {','.join(known)}, or {_NOTHING}.")
    return names - {_NOTHING}


def _inputs(paths: list[Path], manifest: Path | None, out: Path) -> tuple["Found", "Manifest"]:
    """Read the manifest and find the scans."""
    from worker.offline.batch import find_inputs
    from worker.offline.manifest import Manifest, read_manifest

    table = read_manifest(manifest, [e for e in paths if e.is_dir()]) if manifest else Manifest()
    return find_inputs(paths, table, out), table
