"""Take one scan of a run through the service's pipeline, and save all that it gives."""

from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ai.analyses.analyzer import Analysis, Analyzer
from ai.analyses.measuring import failed_quality, measure
from ai.core.codes import ReasonCode
from ai.core.errors import PoorScanError
from ai.core.volume import Volume
from ai.fshape.eye_maps import EyeMaps
from ai.quality.scan_checks import segment_cube
from ai.reference.ranking import why_not_dry
from ai.segmentation.segmenter import Segmenter
from dicom_io.reading.acquisition import Reference
from dicom_io.reading.scan import SourceScan
from dicom_io.reading.study import StudyObject
from worker.core.enums import ObjectKind
from worker.offline import arrays
from worker.offline.converting import converted, error_findings, save_objects
from worker.offline.jobs import ArrayKind, Job
from worker.offline.run_folder import Files, ScanRecord, replacing
from worker.pipeline.processing import ProcessedScan, process
from worker.rendering.contact_picture import draw_scan
from worker.rendering.contents import ReportStyle
from worker.settings.model import ModelSettings

# An installation or a disk may be at fault, and not the file.
_WORTH_RETRYING = (ReasonCode.ANALYSIS_ERROR, ReasonCode.UNDECODABLE)
_STRIPS = (ReasonCode.CUBE_TOO_SMALL, ReasonCode.CUBE_TOO_SPARSE)


@cache
def load_analyzer(models: ModelSettings) -> Analyzer:
    return Analyzer(models.segmenter, models.classifier, models.runtime, models.reference)


def run_job(job: Job) -> None:
    """Save the scan's record and outputs. Raise only for a fault in a model or the folder."""
    folder, options, analyzer = job.folder, job.options, load_analyzer(job.options.models)
    analyzed: list[tuple[SourceScan, Analysis]] = []
    with TemporaryDirectory(dir=folder.scratch) as scratch:
        processed, files = _process(job, analyzer, analyzed, Path(scratch))
    files |= save_objects(processed.objects, folder.out)
    digest, doubt, strip = "", 0.0, None
    for scan, analysis in analyzed:
        files |= _save_arrays(job, scan, analysis)
        if analysis.findings.reason_code in _STRIPS:
            analysis = _analyze_strip(scan.volume, analyzer.segmenter)
            strip = analysis.findings.model_copy(update={"models": analyzer.models})
        if analysis.retina and not why_not_dry(analysis.findings):  # no cohort takes a wet eye
            maps = EyeMaps.of(analysis.retina).arrays()
            with replacing(folder.part(job.key, "layers.npz")) as path:
                np.savez_compressed(path, allow_pickle=False, **maps)
        folder.save_part(job.key, "jpg", draw_scan(scan.volume, analysis.cube, analysis.retina))
        if analysis.cube:
            digest = analysis.cube.segmentation.digest()
            doubt = _doubt(analysis)
    if measured := processed.measured:
        for name, content in (("pattern", measured.pattern), ("pictures.npz", measured.pictures)):
            if isinstance(content, bytes):
                folder.save_part(job.key, name, content)
    record = ScanRecord(
        findings=processed.findings,
        strip=strip,
        metadata=processed.particulars,
        matches=[(min(uids), max(uids), verdict) for uids, verdict in processed.matches.items()],
        files=files,
        kinds=options.kinds,
        style=options.style,
        is_final=processed.findings.reason_code not in _WORTH_RETRYING,
        digest=digest,
        doubt=doubt,
    )
    folder.save(job.key, record)


def _process(
    job: Job, analyzer: Analyzer, analyzed: list[tuple[SourceScan, Analysis]], scratch: Path
) -> tuple[ProcessedScan, Files]:
    """Convert and process the scan. Add its pixels and its analysis to `analyzed`."""
    path, options, files = job.scan.source.path, job.options, Files()
    study = [_study_object(e.source.path, e.summary.reference, e.sha256) for e in job.study]
    try:
        source = converted(job.scan, study, to_measure=True)
    except Exception as error:  # one bad file must not stop the run
        return ProcessedScan(error_findings(error)), {}
    if source:
        # A converted scan is kept only for DICOM objects to reference.
        home = job.folder.out if options.objects else scratch
        files = save_objects({ObjectKind.SOURCE: source}, home)
        path, files = home / files[ObjectKind.SOURCE], options.wanted(files)
    del source  # it holds the pixels
    history = job.folder.history(job.earlier)
    try:
        processed = process(
            path,
            analyzer,
            lambda _: history,
            style=ReportStyle(options.analyses, options.paper),
            study=study,
            kinds=options.objects,
            doubt=job.doubt,
            age=job.scan.age,
            on_analyzed=lambda *both: analyzed.append(both),
        )
    except Exception as error:
        analyzed.clear()
        return ProcessedScan(error_findings(error)), files
    return processed, files


def _analyze_strip(volume: Volume, segmenter: Segmenter) -> Analysis:
    """Measure a raster that is skipped as less than a cube, since a cohort can still use it."""
    try:
        cube = segment_cube(volume, segmenter)
        measured = measure(cube, None)
    except PoorScanError as error:
        return Analysis(failed_quality(volume.eye, *error.problems))
    except Exception as error:
        return Analysis(error_findings(error))
    return Analysis(measured.findings, measured.retina, cube=cube)


@lru_cache(maxsize=4096)
def _study_object(path: Path, reference: Reference, sha256: str) -> StudyObject:
    """Return one object for as long as its file is unchanged, since that keeps what it has read."""
    return StudyObject(path, reference.class_uid, reference.instance_uid)


def _save_arrays(job: Job, scan: SourceScan, analysis: Analysis) -> Files:
    """Write the arrays that are asked for, if the scan was measured."""
    retina, circles, files = analysis.retina, analysis.circles, Files()
    for kind in sorted(job.options.arrays, reverse=True) if retina or circles else ():
        is_maps = kind == ArrayKind.MAPS
        if retina:
            values = (arrays.cube_maps if is_maps else arrays.cube_surfaces)(scan, retina)
        else:
            values = (arrays.ring_maps if is_maps else arrays.ring_surfaces)(scan, circles)
        files[kind] = f"{kind}-{job.key}.npz"
        with replacing(job.folder.out / files[kind]) as path:
            np.savez_compressed(path, **values)
    return files


def _doubt(analysis: Analysis) -> float:
    """Return 1 less the mean confidence in the layers, counting an unreadable A-scan as none."""
    assert analysis.cube is not None
    cube, ring = analysis.cube, analysis.findings.ring
    trusted = cube.segmentation.confidence * cube.readable.layers
    return round(1 - float((trusted[ring.frame - 1] if ring else trusted).mean()), 4)
