"""The cautions that tell a reader when a scan's patient or eye is in doubt, or was corrected."""

from ai.core.codes import Caution, CautionCode
from dicom_io.reading.demographics import HeaderCorrection
from worker.core.enums import IdentityDoubt

_IN_DOUBT = {
    IdentityDoubt.SHARED_ID: Caution(
        CautionCode.SHARED_ID,
        "Other scans with this patient ID have another name, birth date or sex. They may be "
        "another person's, and are not compared with this one.",
    ),
    IdentityDoubt.UNPLACED: Caution(
        CautionCode.PATIENT_UNCLEAR,
        "More than one person has this patient ID, and this scan's header does not tell whose it "
        "is. It is not compared with the fellow eye or with other visits.",
    ),
}


def identity_cautions(doubt: IdentityDoubt | None, correction: HeaderCorrection) -> list[Caution]:
    cautions = [_IN_DOUBT[doubt]] if doubt else []
    if correction.patient:
        text = "An administrator moved this scan to this patient. Its source names another."
        cautions.append(Caution(CautionCode.PATIENT_CORRECTED, text))
    if correction.eye:
        text = (
            f"An administrator marked this scan as the {correction.eye.name.lower()} eye. Its "
            "source does not say so."
        )
        cautions.append(Caution(CautionCode.EYE_CORRECTED, text))
    return cautions
