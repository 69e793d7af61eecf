"""Save and load normal ranges: a site's own, and the shipped ones for rings."""

from dataclasses import fields
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, JsonValue

from ai.core.checkpoints import Arrays
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_RING_REFERENCE, SHIPPED_SEGMENTER
from ai.fshape.recipe import FShapeRecipe
from ai.fshape.region import Region
from ai.fshape.shape import FShape
from ai.models.cards import Card, SegmenterCard, file_sha256
from ai.reference.deviation import MapReference
from ai.reference.limits import AgeLimits
from ai.reference.ranking import NormalRanges, Reference, References
from ai.reference.zones import CohortSummary, Zone, ZoneReference

_ARRAYS = "reference.npz"
_MACULA, _MAP, _TEMPLATE = "macula", "map", "template"  # prefixes of the arrays' names


class ZonesCard(BaseModel):
    """The cohort of one kind of scan, and the zones that its arrays hold, in their order."""

    cohort: CohortSummary
    zones: list[Zone]


class MapCard(BaseModel):
    """The cohort of the deviation map, its region, and how an eye is registered to its atlas."""

    cohort: CohortSummary
    region: Region
    recipe: FShapeRecipe


class ReferenceCard(Card):
    """The card of a reference: whose eyes it holds, and which measurements it may rank."""

    format: Literal[1] = 1
    kind: Literal["reference"] = "reference"
    # None if the device's own software measured the cohort. It then applies to the shipped
    # segmenter, the only one whose agreement with a device has been measured.
    segmenter_sha256: str | None
    make: str
    description: str  # reports print it after the cohort's size and ages
    data: str
    macula: ZonesCard | None
    gcipl_map: MapCard | None
    rings: dict[float, ZonesCard]  # by diameter, in mm
    accuracy: dict[str, JsonValue]  # on held-out people; empty if there were none


def load_references(folder: Path | None) -> References:
    """Load the shipped reference, and the site's own if `folder` names one."""
    site = load_reference(folder) if folder else None
    return References(site, load_reference(SHIPPED_RING_REFERENCE))


def check_reference(folder: Path | None, segmenter_folder: Path) -> str:
    """Say what a segmenter's scans are ranked in. Raise UserError if `folder` is for another."""
    references, segmenter = load_references(folder), SegmenterCard.read(segmenter_folder).sha256
    if not (site := references.site):
        ranked = (
            "Only rings are" if references.shipped.segmenter_sha256 == segmenter else "Nothing is"
        )
        return f"None of the site's own. {ranked} ranked: see `octopacs reference fit`."
    if site.segmenter_sha256 != segmenter:
        raise UserError(
            f"The reference in {folder} was fitted with another segmenter, so it ranks nothing: "
            "run `octopacs reference fit` again."
        )
    parts = {"macula": site.ranges.macula, "deviation map": site.ranges.gcipl_map}
    names = [name for name, part in parts.items() if part]
    names += [f"rings of {mm:g} mm" for mm in site.ranges.rings]
    return f"{site.sha256[:12]}, for the make {site.ranges.make}: {', '.join(names)}."


def load_reference(folder: Path) -> Reference:
    card = ReferenceCard.read(folder)
    with np.load(folder / card.file) as file:
        arrays = dict(file)

    def limits(name: str) -> AgeLimits:
        return AgeLimits(*(arrays[f"{name}.{each.name}"] for each in fields(AgeLimits)))

    def zones(name: str, part: ZonesCard) -> ZoneReference:
        return ZoneReference(part.zones, limits(name), part.cohort)

    atlas = None
    if part := card.gcipl_map:
        own = {name.removeprefix(f"{_TEMPLATE}."): array for name, array in arrays.items()}
        template = FShape.from_arrays(own)
        atlas = MapReference(part.region, part.recipe, template, limits(_MAP), part.cohort)
    macula = zones(_MACULA, card.macula) if card.macula else None
    rings = {mm: zones(_ring(mm), each) for mm, each in card.rings.items()}
    segmenter = card.segmenter_sha256 or SegmenterCard.read(SHIPPED_SEGMENTER).sha256
    ranges = NormalRanges(card.make, macula, atlas, rings)
    return Reference(ranges, card.sha256, segmenter, card.description)


def save_reference(
    folder: Path,
    ranges: NormalRanges,
    segmenter_sha256: str | None,
    *,
    description: str,
    credit: str,
    terms: str,
    accuracy: dict[str, JsonValue] | None = None,
) -> None:
    """Write a reference folder. It holds lines, quantiles and a mean shape, and no one's eye."""
    macula, atlas = ranges.macula, ranges.gcipl_map
    parts = {_MACULA: macula, _MAP: atlas} | {_ring(mm): e for mm, e in ranges.rings.items()}
    groups: dict[str, Arrays] = {name: vars(each.limits) for name, each in parts.items() if each}
    groups |= {_TEMPLATE: atlas.template.arrays()} if atlas else {}
    arrays = {f"{group}.{name}": e for group, own in groups.items() for name, e in own.items()}
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    ReferenceCard(
        file=_ARRAYS,
        sha256=file_sha256(folder / _ARRAYS),
        terms=terms,
        segmenter_sha256=segmenter_sha256,
        make=ranges.make,
        description=description,
        data=credit,
        macula=_zones_card(macula) if macula else None,
        gcipl_map=MapCard.model_validate(atlas, from_attributes=True) if atlas else None,
        rings={mm: _zones_card(each) for mm, each in ranges.rings.items()},
        accuracy=accuracy or {},
    ).write(folder)


def _zones_card(part: ZoneReference) -> ZonesCard:
    return ZonesCard(cohort=part.cohort, zones=part.zones)


def _ring(diameter_mm: float) -> str:
    return f"ring_{diameter_mm:g}"
