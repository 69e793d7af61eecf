"""The rows of the research table. They hold no name, ID, date, UID or serial number."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from ai.core.anatomy import SURFACES, Layer
from ai.core.codes import CautionCode
from ai.core.findings import NOTICE, RESEARCH_USE, ByZone, Findings, MsFinding
from dicom_io.reading.acquisition import Acquisition, Protocol
from worker.audit.paths import measured_paths
from worker.audit.records import ScanRecord, join_notes
from worker.core.provenance import ScanMetadata

if TYPE_CHECKING:  # `analyze` writes these rows too, and loads no database
    from worker.db.tables import Result

_MAX_AGE = 90  # a higher age could identify a person
# These name the reviewer, give a date, or hold free text that may name the patient.
_PERSONAL = (CautionCode.MENDED, CautionCode.REVIEWER_REASON, CautionCode.SIGNATURE_LAPSED)
_METHOD = {
    "grid": "ETDRS 1, 3 and 6 mm; GCIPL annulus between 4.8 x 4.0 and 1.2 x 1.0 mm; annulus "
    "between 1 and 5 mm; about the fovea as found automatically; axial length uncorrected",
    "boundaries": ", ".join(
        [f"total: {SURFACES[0]} to {SURFACES[-1]}"]
        + [f"{layer}: {SURFACES[k]} to {SURFACES[k + 1]}" for k, layer in enumerate(Layer)]
    ),
    "quality_control": "automated checks modelled on OSCAR-IB",
    "manual_correction": "none",
}
_RING_METHOD = {
    "grid": "a circle about the optic disc as the device placed it, in the Spectralis's six "
    "sectors; axial length uncorrected",
    "boundaries": f"pRNFL: {SURFACES[0]} to {SURFACES[1]}",
}
_SHARED_ID = "Several people may share the patient ID, and nobody has confirmed whose scan this is."
_OTHER_VESSELS = "The retinal vessels match no earlier scan of this eye."


@dataclass(frozen=True)
class VisitInfo:
    """How a result relates to its patient's other results."""

    scanned_on: date | None
    day: int | None  # since the patient's first scan
    other_scans: int  # of the same eye and visit
    excluded: str | None  # the reason, if the visit is excluded


class AutomaticValues(BaseModel, frozen=True, from_attributes=True):
    """The model's own measurements, before any edit."""

    thickness_um: ByZone | None
    volume_mm3: ByZone | None
    fluid_nl: dict[str, float | None] | None
    fluid_zones_nl: ByZone | None


class EyeVisit(ScanRecord, frozen=True):
    """One eye's cube, or its ring, at one visit. An excluded row has no measurements."""

    scan: int = Field(exclude=True)  # only for the audit trail, and never exported
    subject: str
    eye: str | None
    day: int | None
    age: int | None
    sex: str | None
    included: bool
    exclusion: str | None
    other_scans: int
    manufacturer: str
    device_model: str
    device_software: str | None
    device: str | None
    protocol: Protocol | None
    signal_db: float | None
    fovea_frame: int | None
    fovea_column: int | None
    method: dict[str, str]
    software_version: str
    segmenter_sha256: str | None
    classifier_sha256: str | None
    thickness_um: ByZone | None
    volume_mm3: ByZone | None
    fluid_nl: dict[str, float | None] | None
    fluid_zones_nl: ByZone | None
    wet: bool | None
    inter_eye_um: float | None
    ms: MsFinding | None
    notes: str
    signed: bool
    automatic: AutomaticValues | None

    @classmethod
    @cache
    def columns(cls) -> dict[str, str]:
        """Give each nested value, such as a layer's thickness in one zone, its own column."""
        subfields = {
            "protocol": list(Protocol.model_fields),
            "method": list(_METHOD),
            "ms": ["outcome", "score", "accuracy"],
            "automatic": [
                e for e in measured_paths() if e.partition(".")[0] in AutomaticValues.model_fields
            ],
        }
        paths: list[str] = []
        for name in super().columns():
            nested = [f"{name}.{each}" for each in subfields.get(name, [])]
            paths += nested or [e for e in measured_paths() if e.startswith(f"{name}.")] or [name]
        return {path.replace(".", "_").replace("-", "_"): path for path in paths}

    @classmethod
    def of(
        cls, result: "Result", subject: str, device: str | None, context: VisitInfo
    ) -> "EyeVisit":
        found, acquisition = Findings.model_validate(result.findings), result.acquisition
        metadata = ScanMetadata.model_validate(result.particulars) if result.particulars else None
        exclusion = context.excluded or _exclusion(found, acquisition)
        pair = result.current_comparison
        return cls(
            scan=result.scan_id,
            subject=subject,
            day=context.day,
            age=_age(acquisition, context.scanned_on),
            sex=acquisition.sex if acquisition and acquisition.sex in ("F", "M", "O") else None,
            included=not exclusion,
            exclusion=exclusion,
            other_scans=context.other_scans,
            manufacturer=result.scan.manufacturer,
            device_model=result.scan.model_name,
            device=device,
            software_version=result.software_version,
            segmenter_sha256=result.segmenter_sha256,
            classifier_sha256=result.classifier_sha256,
            inter_eye_um=pair.difference_um if pair and not exclusion else None,
            **result_fields(found, metadata, is_shown=not exclusion, automatic=result.automatic)
            | {"protocol": _rounded(acquisition.protocol) if acquisition else None},
        )


def result_fields(
    found: Findings, metadata: ScanMetadata | None, *, is_shown: bool, automatic: object = None
) -> dict[str, Any]:
    """Return the fields of `EyeVisit` that a result fills, with measurements only if `is_shown`."""
    shown = found if is_shown else Findings(outcome=found.outcome)
    return {
        "eye": found.eye,
        "device_software": metadata.device_software if metadata else None,
        "protocol": _rounded(metadata.acquisition.protocol) if metadata else None,
        "signal_db": metadata.signal_db if metadata else None,
        "fovea_frame": metadata.fovea_frame if metadata else None,
        "fovea_column": metadata.fovea_column if metadata else None,
        "method": _METHOD | (_RING_METHOD if found.ring else {}) | _review_method(found),
        "thickness_um": shown.thickness_um,
        "volume_mm3": shown.volume_mm3,
        "fluid_nl": shown.fluid_nl,
        "fluid_zones_nl": shown.fluid_zones_nl,
        "wet": None if shown.wet_nl() is None else shown.wet,
        "ms": found.ms if is_shown else None,
        "notes": join_notes(
            *_impersonal_cautions(shown), RESEARCH_USE if found.signature else NOTICE
        ),
        "signed": bool(found.signature),
        "automatic": AutomaticValues.model_validate(automatic or found) if is_shown else None,
    }


def identity_exclusion(doubt: object, caution_codes: Collection[str]) -> str | None:
    """Say why it is in doubt whose eye a scan shows, or return None."""
    if doubt:
        return _SHARED_ID
    return _OTHER_VESSELS if CautionCode.VESSELS_DIFFER in caution_codes else None


def _review_method(found: Findings) -> dict[str, str]:
    """Return the APOSTEL items that a review changes."""
    method = (
        {"manual_correction": "; ".join(found.review.changes) or "none"} if found.review else {}
    )
    if found.grid_moved_at:
        method["grid"] = _METHOD["grid"].replace("found automatically", "placed by a reviewer")
    if found.signature:
        method["quality_control"] = f"{_METHOD['quality_control']}, and a reviewer"
    return method


def _impersonal_cautions(found: Findings) -> list[str]:
    coded = zip_longest(found.cautions, found.caution_codes)
    return [text for text, code in coded if code not in _PERSONAL]


def _exclusion(found: Findings, acquisition: Acquisition | None) -> str | None:
    """Say why a result is excluded, or return None.

    An unreadable scan gets a fixed sentence, because its own reason may quote its DICOM header.
    """
    if found.quality.passed:
        return None if acquisition else "Only the first release checked it: reprocess the scan."
    return found.reason if found.models else "The scan could not be read or analysed."


def _rounded(protocol: Protocol) -> Protocol:
    """Round the protocol's values to two decimals. Adding 0 turns -0.0 into 0.0."""
    return protocol.model_copy(
        update={name: round(value, 2) + 0 for name, value in protocol if type(value) is float}
    )


def _age(acquisition: Acquisition | None, day: date | None) -> int | None:
    if not (acquisition and (born := acquisition.birth_date) and day and born <= day):
        return None
    return min(_MAX_AGE, day.year - born.year - ((day.month, day.day) < (born.month, born.day)))
