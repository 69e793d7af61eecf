"""`analyze` and `segment`: files in, files out, without the service."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ai.errors import UserError
from worker.audit.formats import write_json
from worker.cli.options import Config, settings_from
from worker.logs import describe

if TYPE_CHECKING:
    from pydicom import Dataset

    from ai.analyzer import Analyzer
    from worker.history.matching import History, Measured
    from worker.pipeline import Processed

logger = logging.getLogger(__name__)

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="DICOM files, or folders.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")]


def analyze(
    paths: Paths,
    out: Out,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    report_ms: Annotated[
        bool, typer.Option("--report-ms", help="Put the MS research score in the SR and the PDF.")
    ] = False,
    config: Config = None,
) -> None:
    """Turn macular cubes into a SEG, an SR and a PDF each, and compare eyes and visits."""
    from ai.analyzer import Analyzer
    from worker.history.in_files import comparisons, oldest_first
    from worker.history.matching import History, Measured
    from worker.summary import print_comparison, print_findings

    models, inputs = settings_from(config).models, _inputs(paths, out)
    analyzer, records = Analyzer(models.segmenter, models.classifier), {}
    passed: dict[Path, Measured] = {}
    for path in oldest_first(inputs):
        done = _process(path, analyzer, History(list(passed.values())), report_ms=report_ms)
        written, findings = dict(_save(done.objects, out)), done.findings.model_dump(mode="json")
        records[path] = {"source": str(path), **findings, "inter_eye": None, "files": written}
        if done.measured:
            passed[path] = done.measured
        if not as_json:
            print_findings(str(path), done.findings)
            print(*(f"Wrote {file}\n" for file in written.values()), sep="", end="", flush=True)
    for both, found, report in comparisons(passed):
        written = dict(_save({"comparison": report}, out))
        for path in both:
            records[path]["inter_eye"] = found.model_dump(mode="json")
            records[path]["files"] |= written
        if not as_json:
            print_comparison(" and ".join(map(str, both)), found)
            print(f"Wrote {written['comparison']}")
    if as_json:
        write_json(records[path] for path in inputs)
    if any(record["outcome"] == "failed" for record in records.values()):
        raise typer.Exit(1)


def segment(paths: Paths, out: Out, config: Config = None) -> None:
    """Write only the SEG, for any B-scans, line scans too."""
    from ai.models.segmenter_folder import load_segmenter
    from ai.quality.problems import PoorScanError
    from dicom_io.errors import NotAnalyzableError, UnreadableError
    from worker.pipeline import segment_only

    folder, inputs = settings_from(config).models.segmenter, _inputs(paths, out)
    (segmenter, card), failed = load_segmenter(folder), False
    for path in inputs:
        try:
            seg = segment_only(path, segmenter, card)
        except NotAnalyzableError as reason:
            print(f"{path}: skipped. {reason}")
        except Exception as error:  # the next file is unaffected
            known = isinstance(error, UnreadableError | PoorScanError)
            print(f"{path}: failed. {error if known else _unexpected(error)}", file=sys.stderr)
            failed = True
        else:
            print(f"{path}: wrote {dict(_save({'seg': seg}, out))['seg']}", flush=True)
    if failed:
        raise typer.Exit(1)


def _inputs(paths: list[Path], out: Path) -> list[Path]:
    """A file that is named is always tried. In a folder, only those that look like DICOM are."""
    from dicom_io.reading.files import dicom_files

    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        inside = dicom_files(path)
        if not inside:
            raise UserError(f"There is no DICOM file in {path}.")
        found += inside
    out.mkdir(parents=True, exist_ok=True)
    return list(dict.fromkeys(found))


def _process(
    path: Path, analyzer: "Analyzer", history: "History[Measured]", *, report_ms: bool
) -> "Processed":
    from ai.findings import Findings, Outcome
    from worker.pipeline import Processed, process

    try:
        return process(path, analyzer, lambda: history, report_ms=report_ms)
    except Exception as error:  # the next file is unaffected
        return Processed(Findings(outcome=Outcome.FAILED, reason=_unexpected(error)))


def _unexpected(error: Exception) -> str:
    if not isinstance(error, OSError):
        logger.error("Unexpected error.", exc_info=error)
    return describe(error)


def _save(objects: dict[str, "Dataset"], out: Path) -> Iterator[tuple[str, str]]:
    """Named by our own UID: an input's name may be a patient's, and two inputs may share one."""
    for kind, dataset in objects.items():
        path = out / f"{kind}-{dataset.SOPInstanceUID}.dcm"
        dataset.save_as(path, enforce_file_format=True)
        yield kind, str(path)
        if kind == "pdf":
            path.with_suffix(".pdf").write_bytes(dataset.EncapsulatedDocument)
            yield "page", str(path.with_suffix(".pdf"))
