"""Measure a cohort's scans with the service's own reader, segmenter and quality check."""

from collections.abc import Callable, Iterable

from ai.fshape.cohort import Cohort, CohortEye, check_groups
from ai.fshape.eligibility import NotAssessableError, eye_maps
from ai.fshape.mesh import common_region
from ai.makes import make_of
from ai.measure.locate import find_retina
from ai.measure.quality import PoorScanError
from ai.segmentation.segmenter import Segmenter
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.scan import read_scan
from worker.cohort.table import Entry

_REASONS = (NotAnalyzableError, UnreadableError, PoorScanError, NotAssessableError, OSError)


def measure_cohort(
    entries: Iterable[Entry],
    segmenter: Segmenter,
    on_excluded: Callable[[str, str], None],
    *,
    symmetric: bool,
) -> Cohort:
    eyes = []
    for entry in entries:
        try:
            volume = read_scan(entry.path).volume
            maps = eye_maps(find_retina(volume, segmenter))
        except _REASONS as reason:
            on_excluded(str(entry.path), str(reason))
            continue
        make = make_of(volume.manufacturer)
        eyes.append(CohortEye(str(entry.path), entry.subject, entry.has_ms, make, maps))
    check_groups([(eye.person, eye.has_ms) for eye in eyes])
    symmetric = symmetric or not all(eye.maps.frame.raster.knows_up for eye in eyes)
    region = common_region([eye.maps for eye in eyes], symmetric=symmetric)
    covering = []
    for eye in eyes:
        if region.is_covered_by(eye.maps):
            covering.append(eye)
        else:
            on_excluded(eye.name, "The scan does not cover the cohort's common region.")
    return Cohort(covering, region)
