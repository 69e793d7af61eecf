"""Routing rules."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from worker.settings.values import AeTitle, AnyCase, OneOrMore, Section

_TEXTUAL = {
    "AE",
    "AS",
    "CS",
    "DA",
    "DS",
    "DT",
    "IS",
    "LO",
    "LT",
    "PN",
    "SH",
    "ST",
    "TM",
    "UI",
    "US",
}


class AnalysisKind(StrEnum):
    RETINA = "retina"
    MS = "ms"


class Route(Section, frozen=True, coerce_numbers_to_str=True):
    """What it leaves out stays as it would be without a route."""

    name: str = Field(min_length=1, max_length=64)
    senders: Annotated[tuple[AeTitle, ...], OneOrMore] = ()
    match: dict[str, Annotated[tuple[str, ...], OneOrMore]] = Field({})
    destinations: Annotated[tuple[str, ...], OneOrMore] | None = None
    analyses: Annotated[tuple[Annotated[AnalysisKind, AnyCase], ...], OneOrMore] | None = None
    priority: Annotated[Literal["urgent", "routine", "low"], AnyCase] = "routine"

    @field_validator("match")
    @classmethod
    def _known_keywords(cls, match: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """A misspelt one would never match, and scans would quietly go the other way."""
        from pydicom.datadict import dictionary_VR, keyword_dict  # slow, and --help comes here

        spelled = {keyword.casefold(): keyword for keyword in keyword_dict if keyword}
        known = {}
        for given, patterns in match.items():
            keyword = spelled.get(given.replace(" ", "").replace("_", "").casefold())
            if not keyword or dictionary_VR(keyword) not in _TEXTUAL:
                raise ValueError(f"{given!r} is not the keyword of a DICOM text or number")
            if keyword in known or not patterns:
                raise ValueError(f"give {keyword} once, with one pattern or a list of them")
            if dictionary_VR(keyword) == "DA" and any("-" in each for each in patterns):
                raise ValueError(
                    f'write {keyword} as in "20240131" or "2024*": there are no ranges'
                )
            known[keyword] = patterns
        return known

    @model_validator(mode="after")
    def _ms_needs_layers(self) -> Self:
        if self.analyses and AnalysisKind.RETINA not in self.analyses:
            raise ValueError('the analysis "ms" needs "retina" beside it')
        return self
