"""`analyze` and `segment`: files in, files out, without the service."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from worker.cli.options import Config, settings_from
from worker.core.enums import RESULT_KINDS, USUAL_KINDS, ObjectKind

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...", help="DICOM or Heidelberg .vol files, folders, or DICOMDIRs."
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")]


def analyze(
    paths: Paths,
    out: Out,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    report_ms: Annotated[
        bool, typer.Option("--report-ms", help="Put the MS research score in the SR and the PDF.")
    ] = False,
    objects: Annotated[
        str, typer.Option(help="What to write. Add sc for a Secondary Capture with the overlay.")
    ] = ",".join(USUAL_KINDS),
    config: Config = None,
) -> None:
    """Turn macular cubes into a SEG, an SR and a PDF each, and compare eyes and visits."""
    from ai.analyses.analyzer import Analyzer
    from worker.offline.batch import FileBatch
    from worker.rendering.summary import print_comparison, print_findings

    kinds, models, inputs = _kinds(objects), settings_from(config).models, _inputs(paths, out)
    batch = FileBatch(
        Analyzer(models.segmenter, models.classifier, models.runtime), out, kinds, report_ms
    )
    records = {}
    for path, findings, files in batch.scans(inputs):
        found = findings.model_dump(mode="json")
        records[path] = {"source": str(path), **found, "inter_eye": None, "files": files}
        if not as_json:
            print_findings(str(path), findings)
            _print_written(files)
    for both, compared, files in batch.pairs():
        for path in both:
            records[path]["inter_eye"] = compared.model_dump(mode="json")
            records[path]["files"] |= files
        if not as_json:
            print_comparison(" and ".join(map(str, both)), compared)
            _print_written(files)
    if as_json:
        print(json.dumps([records[path] for path in inputs], indent=1))
    if any(record["outcome"] == "failed" for record in records.values()):
        raise typer.Exit(1)


def segment(paths: Paths, out: Out, config: Config = None) -> None:
    """Write only the SEG, for any B-scans, line scans too."""
    from ai.core.errors import PoorScanError
    from ai.models.segmenter_folder import load_segmenter
    from dicom_io.core.errors import NotAnalyzableError
    from worker.offline.batch import as_dicom, outcome_of, save
    from worker.pipeline.processing import segment_only

    models, inputs = settings_from(config).models, _inputs(paths, out)
    (segmenter, card), failed = load_segmenter(models.segmenter, models.runtime), False
    for path in inputs:
        try:
            seg = segment_only(as_dicom(path, out), segmenter, card)
        except NotAnalyzableError as reason:
            print(f"{path}: skipped. {reason}")
        except Exception as error:  # the next file is unaffected
            why = error if isinstance(error, PoorScanError) else outcome_of(error).reason
            print(f"{path}: failed. {why}", file=sys.stderr)
            failed = True
        else:
            print(f"{path}: wrote {save({ObjectKind.SEG: seg}, out)[ObjectKind.SEG]}", flush=True)
    if failed:
        raise typer.Exit(1)


def _kinds(listed: str) -> set[ObjectKind]:
    names = set(re.findall(r"[^\s,;]+", listed.lower()))
    if names.difference(RESULT_KINDS):
        raise UserError(f"--objects takes any of {','.join(RESULT_KINDS)}.")
    return set(map(ObjectKind, names))


def _inputs(paths: list[Path], out: Path) -> list[Path]:
    from dicom_io.reading.media import files_at

    found = []
    for path in paths:
        if not (inside := files_at(path)):
            raise UserError(f"There is no DICOM or .vol file in {path}.")
        found += inside
    out.mkdir(parents=True, exist_ok=True)
    return list(dict.fromkeys(found))


def _print_written(files: dict[str, str]) -> None:
    print(*(f"Wrote {file}\n" for file in files.values()), sep="", end="", flush=True)
