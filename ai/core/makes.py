"""Makes of device, as a scan's header names them."""

import re

from ai.core.codes import Caution, CautionCode


def make_of(manufacturer: str) -> str:
    """The first word, since one maker's software spells the rest in several ways."""
    return re.split(r"[\W_]+", manufacturer.strip().casefold())[0]


def device_cautions(manufacturer: str, validated_makes: list[str]) -> list[Caution]:
    if make_of(manufacturer) in {make_of(each) for each in validated_makes} - {""}:
        return []
    name = " ".join(re.findall(r"[^\W_]+", manufacturer))[:64] or "not stated"
    text = f"The measurements are not validated for this make of device ({name})."
    return [Caution(CautionCode.DEVICE_NOT_VALIDATED, text)]
