"""Match a scan's Manufacturer against the makes of device that a model is validated for."""

import re

from ai.core.codes import Caution, CautionCode


def make_of(manufacturer: str) -> str:
    """The first word of a Manufacturer, in lower case. One maker spells the rest in many ways."""
    return re.split(r"[\W_]+", manufacturer.strip().casefold())[0]


def device_cautions(manufacturer: str, validated_makes: list[str]) -> list[Caution]:
    """Return a caution if the model is not validated for this manufacturer, else an empty list."""
    if make_of(manufacturer) in {make_of(each) for each in validated_makes} - {""}:
        return []
    name = " ".join(re.findall(r"[^\W_]+", manufacturer))[:64] or "not stated"
    text = f"The measurements are not validated for this make of device ({name})."
    return [Caution(CautionCode.DEVICE_NOT_VALIDATED, text)]
