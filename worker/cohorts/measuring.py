"""Segment and measure one scan of a cohort as the service would, with a checkpoint for each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ai.analyses.measuring import Measured
from ai.analyses.ring import segment_rings
from ai.core.checkpoints import Arrays, Checkpoints
from ai.core.codes import CautionCode
from ai.core.errors import PoorScanError
from ai.core.findings import Findings
from ai.core.makes import make_of
from ai.core.volume import Volume
from ai.fshape.eye_maps import EyeMaps
from ai.inference.runtime import Runtime
from ai.models.cards import SegmenterCard
from ai.models.segmenter_folder import load_segmenter
from ai.quality.cube import SegmentedCube
from ai.quality.scan_checks import segment_cube
from ai.reference.ranking import why_not_dry
from ai.segmentation.segmenter import Segmenter
from dicom_io.core.errors import ReadError


class UnusableScanError(Exception):
    """Raised for a scan that cannot join a cohort. The message says why."""


def why_unusable(findings: Findings) -> str | None:
    """Why these findings keep a scan out of any cohort, or None."""
    if not findings.thickness_um:
        return findings.reason or "Nothing was measured."
    if findings.quality.accepted:
        return "The scan failed a quality check, although a reviewer has accepted it."
    if CautionCode.VESSELS_DIFFER in findings.caution_codes:
        return "Its vessels match no earlier scan of the eye, so it may be another person's."
    return why_not_dry(findings)


@dataclass(frozen=True)
class Measurements:
    """What a cohort takes from one scan."""

    findings: Findings
    make: str
    age: float | None
    maps: EyeMaps | None  # None for a ring, and where only a result's numbers are stored
    digest: str  # equal for two copies of a scan

    @classmethod
    def of(
        cls, measured: Measured, cube: SegmentedCube, make: str, age: float | None
    ) -> "Measurements":
        """Take them from a measured scan. Raise UnusableScanError if it failed or may be wet."""
        if reason := why_unusable(measured.findings):
            raise UnusableScanError(reason)
        maps = EyeMaps.of(measured.retina) if measured.retina else None
        return cls(measured.findings, make_of(make), age, maps, cube.segmentation.digest())

    def arrays(self) -> Arrays:
        values = {
            "findings": self.findings.model_dump_json(),
            "make": self.make,
            "age": self.age or 0.0,
            "digest": self.digest,
        }
        arrays = {name: np.array(value) for name, value in values.items()}
        return arrays | (self.maps.arrays() if self.maps else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Measurements":
        findings = Findings.model_validate_json(str(arrays["findings"]))
        maps = EyeMaps.from_arrays(arrays) if "center" in arrays else None
        age = float(arrays["age"]) or None
        return cls(findings, str(arrays["make"]), age, maps, str(arrays["digest"]))


class CohortMeasurer:
    """Holds the segmenter, which is loaded only if a scan needs it, and the checkpoints."""

    def __init__(
        self, segmenter_folder: Path, checkpoints: Checkpoints, runtime: Runtime | None = None
    ) -> None:
        self._folder, self._runtime, self.checkpoints = segmenter_folder, runtime, checkpoints
        self.card = SegmenterCard.read(segmenter_folder)

    @cached_property
    def _segmenter(self) -> Segmenter:
        return load_segmenter(self._folder, self._runtime)[0]

    def segment(self, volume: Volume) -> SegmentedCube:
        return (segment_rings if volume.circles else segment_cube)(volume, self._segmenter)

    def once(self, inputs: Iterable[str], step: Callable[[], Measurements]) -> Measurements:
        """Run a step that reads and segments a scan, unless its outcome is saved under `inputs`.

        Raise UnusableScanError if the scan cannot be read or used.
        """

        def attempt() -> Arrays:
            try:
                return step().arrays()
            except (ReadError, PoorScanError, UnusableScanError) as error:
                return {"reason": np.array(str(error))}

        key = ["measured", self.card.sha256, self._segmenter.runtime, *inputs]
        if "reason" in (arrays := self.checkpoints.once(key, attempt)):
            raise UnusableScanError(str(arrays["reason"]))
        return Measurements.from_arrays(arrays)
