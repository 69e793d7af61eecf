"""Ask a PACS which SOP classes and transfer syntaxes it takes, and find the settings that fit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pydicom import uid

from dicom_io.core.sop_classes import HEIGHT_MAP_STORAGE
from dicom_io.network.association import Peer
from dicom_io.network.storage_scu import accepted_syntaxes
from worker.core.enums import RESULT_KINDS, ObjectKind
from worker.settings.peers import Destination, objects_setting

# An inter-eye report has the class of `sr`, and a withdrawal notice that of `pdf`.
SOP_CLASSES = {
    ObjectKind.SEG: uid.SegmentationStorage,
    ObjectKind.SR: uid.ComprehensiveSRStorage,
    ObjectKind.PDF: uid.EncapsulatedPDFStorage,
    ObjectKind.SC: uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    ObjectKind.GRID: uid.MacularGridThicknessAndVolumeReportStorage,
    ObjectKind.MAP: uid.OphthalmicThicknessMapStorage,
    ObjectKind.HEIGHTS: uid.UID(HEIGHT_MAP_STORAGE),
    ObjectKind.REJECTION: uid.KeyObjectSelectionDocumentStorage,
}
_NAMES = {HEIGHT_MAP_STORAGE: "Height Map Segmentation"}  # which pydicom lacks
_TOMOGRAM = uid.OphthalmicTomographyImageStorage
_SOURCE_CLASSES = (
    _TOMOGRAM,
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.RawDataStorage,
)
_SYNTAXES = {
    uid.DeflatedExplicitVRLittleEndian: "Deflated",
    uid.ExplicitVRLittleEndian: "Explicit",
    uid.ImplicitVRLittleEndian: "Implicit",
}
_IMAGE_SYNTAXES = _SYNTAXES | {
    uid.JPEGBaseline8Bit: "JPEG",
    uid.JPEGLosslessSV1: "JPEG Lossless",
    uid.JPEG2000: "J2K",
    uid.JPEG2000Lossless: "J2K Lossless",
}


@dataclass(frozen=True)
class Acceptance:
    """The transfer syntaxes in which a PACS takes one SOP class: empty if it refuses that."""

    kind: ObjectKind
    sop_class: uid.UID
    syntaxes: list[uid.UID]


def ask_acceptance(peer: Peer, calling: str) -> list[Acceptance]:
    """Negotiate each class that we create, and those that OCT devices send. Nothing is stored."""
    found = []
    for kind, sop_class in (
        *((ObjectKind.SOURCE, each) for each in _SOURCE_CLASSES),
        *SOP_CLASSES.items(),
    ):
        offered = _IMAGE_SYNTAXES if "Image Storage" in sop_class.name else _SYNTAXES
        accepted = accepted_syntaxes(peer, calling, sop_class, offered)
        found.append(Acceptance(kind, sop_class, accepted))
    return found


def format_table(found: Collection[Acceptance]) -> Iterator[str]:
    """Yield a line for each class: its kind, its name, and the syntaxes that were accepted."""
    names = [_NAMES.get(each.sop_class, each.sop_class.name) for each in found]
    names = [each.replace(" Image", "").replace(" Storage", "") for each in names]
    for each, name in zip(found, names, strict=True):
        syntaxes = ", ".join(_IMAGE_SYNTAXES.get(e, e.name) for e in each.syntaxes)
        yield f"{each.kind:<11}{name:<{max(map(len, names)) + 2}}{syntaxes or 'not accepted'}"


def unfit_settings(to: Destination, found: Collection[Acceptance]) -> list[str]:
    """Return the lines that the destination's settings need, so that its PACS refuses no result
    and no tomogram. There are none if the settings fit.
    """
    refused = [each for each in found if not each.syntaxes]
    lines = []
    if to.forward_source and any(each.sop_class == _TOMOGRAM for each in refused):
        lines.append("forward_source = false")
    if any(map(to.receives, (kinds := {each.kind for each in refused}) & {*RESULT_KINDS})):
        lines.append(objects_setting(to, kinds))
    return lines


def describe_withdrawals(found: Collection[Acceptance]) -> str:
    """Say how a PACS will be told of withdrawn results."""
    taken = {each.kind for each in found if each.syntaxes}
    if ObjectKind.REJECTION in taken:
        return "A withdrawal sends it a rejection note."
    if ObjectKind.PDF in taken:
        return "It takes no rejection note, so a withdrawal sends it a PDF that says so."
    return "It cannot be told of a withdrawal: delete withdrawn objects there by hand."
