"""Which results the configured models and normal ranges would now make differently."""

from pydantic import JsonValue
from sqlalchemy import ColumnElement, false, select, tuple_

from ai.core.makes import make_of
from ai.core.shipped import SHIPPED_RING_REFERENCE, SHIPPED_SEGMENTER
from ai.models.cards import Card, ClassifierCard, SegmenterCard
from ai.reference.rings import nearest_diameter
from worker.db.engine import Database
from worker.db.paging import iter_id_ranges
from worker.db.tables import Result, Scan
from worker.settings.model import ModelSettings

_RANKED_IN = Result.findings["norms", "reference_sha256"].as_string()
_RING_MM = Result.findings["ring", "diameter_mm"].as_float()  # NULL for a cube


class _Scope(Card):
    """The part of a `ReferenceCard` that says which scans it ranks. The whole one needs torch."""

    segmenter_sha256: str | None  # None for the shipped segmenter
    make: str
    macula: JsonValue
    rings: dict[float, JsonValue]


def is_outdated(models: ModelSettings, database: Database) -> ColumnElement[bool]:
    """SQL condition: another model made a scan's current result, or another reference ranked it."""
    segmenter = SegmenterCard.read(models.segmenter).sha256
    classifier = ClassifierCard.read(models.classifier).sha256
    site = _Scope.read(models.reference) if models.reference else None
    shipped = _Scope.read(SHIPPED_RING_REFERENCE).sha256

    for_cubes = site.sha256 if site and site.macula else None
    is_old_cube = _RING_MM.is_(None) & _RANKED_IN.is_distinct_from(for_cubes)
    # A ring that the site's reference is not for has the shipped one's ranks, or the site's reason.
    for_rings = [shipped, site.sha256] if site and site.rings else [shipped]
    is_old_ring = _RING_MM.is_not(None) & (_RANKED_IN.is_(None) | _RANKED_IN.not_in(for_rings))
    is_old_ring |= (shipped == _RANKED_IN) & _is_ring_for(site, segmenter, database)
    is_measured = Result.findings["thickness_um"].as_string().is_not(None)
    return Scan.has_current_result(
        (Result.segmenter_sha256 != segmenter)
        | (Result.classifier_sha256 != classifier)
        | (is_measured & (is_old_cube | is_old_ring))
    )


def _is_ring_for(site: _Scope | None, segmenter: str, database: Database) -> ColumnElement[bool]:
    """SQL condition: a ring is of a make and a diameter that the site's reference ranks."""
    if not (site and site.rings):
        return false()
    if segmenter != (site.segmenter_sha256 or SegmenterCard.read(SHIPPED_SEGMENTER).sha256):
        return false()
    kinds = select(Scan.manufacturer, _RING_MM).join(Result).where(_RING_MM.is_not(None)).distinct()
    ranked = set[tuple[str, float]]()
    for span in iter_id_ranges(database, Result.id):
        with database.begin() as session:
            ranked.update(
                (maker, mm)
                for maker, mm in session.execute(kinds.where(span))
                if make_of(maker) == site.make and nearest_diameter([*site.rings], mm)
            )
    return tuple_(Scan.manufacturer, _RING_MM).in_(ranked)
