"""Choose the scans that a new one is compared with. The service and `analyze` share this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Generic, TypeVar

from ai.comparison.follow_up import compute_change
from ai.core.anatomy import Eye
from ai.core.change import OmittedVisit
from ai.core.codes import Caution, CautionCode, VisitCode
from ai.core.eye_match import EyeMatch
from ai.core.findings import Findings
from ai.core.ring import USUAL_DIAMETER_MM
from dicom_io.reading.acquisition import Acquisition
from worker.pipeline.comparability import are_of_one_visit, have_same_setup, of_same_eye

Matches = Mapping[frozenset[str], EyeMatch]  # by the SOP Instance UIDs of two scans

_VESSELS_DIFFER = Caution(
    CautionCode.VESSELS_DIFFER,
    "The retinal vessels match no earlier scan of this eye, so it may be another patient's or the "
    "other eye. It is not compared with those, or with the fellow eye.",
)


@dataclass(frozen=True)
class MeasuredScan:
    """A cube or a ring that a segmenter has analysed, whether or not it passed quality."""

    acquisition: Acquisition
    findings: Findings
    pictures: Path | bytes | None = field(default=None, kw_only=True)  # an .npz file or its bytes
    pattern: bytes | None = field(default=None, kw_only=True, compare=False)  # a `VesselPattern`
    # The same scan as it has been measured since for a trend, by `basis`.
    remeasured: Mapping[str, "MeasuredScan"] = field(
        default_factory=dict, kw_only=True, compare=False
    )
    is_reissuing: bool = field(default=False, kw_only=True)  # its reports are being replaced
    is_held: bool = field(default=False, kw_only=True)  # no other report may show it yet

    @property
    def uid(self) -> str:
        return self.acquisition.source.instance_uid

    @property
    def is_ring(self) -> bool:
        return self.acquisition.protocol.is_ring

    @property
    def segmenter(self) -> str:
        """The SHA-256 of the segmenter that measured the scan."""
        assert self.findings.models is not None
        return self.findings.models.segmenter_sha256

    @property
    def basis(self) -> str:
        """What the visits of one trend must share: the segmenter, and the spot under the grid."""
        return basis_of(self.segmenter, self.findings.grid_moved_at)

    def on(self, basis: str) -> "MeasuredScan | None":
        """Return the scan as measured on this basis, or None if it has not been."""
        return self.remeasured.get(basis, self if self.basis == basis else None)

    def by(self, segmenter: str) -> "MeasuredScan | None":
        """Return the scan as this segmenter measured it, if possible about its own grid."""
        others = (each for basis, each in self.remeasured.items() if basis.startswith(segmenter))
        return self.on(basis_of(segmenter, self.findings.grid_moved_at)) or next(others, None)


def basis_of(segmenter: str, grid_moved_at: datetime | None) -> str:
    return f"{segmenter} {grid_moved_at.timestamp()}" if grid_moved_at else segmenter


M_co = TypeVar("M_co", bound=MeasuredScan, covariant=True)


@dataclass(frozen=True)
class History(Generic[M_co]):
    """One patient's scans, onsets of optic neuritis, and which scans show the same vessels."""

    scans: Sequence[M_co] = ()  # in the order in which they arrived
    neuritis: Sequence[tuple[Eye, date]] = ()
    matches: Matches = field(default_factory=dict)

    def with_matches(self, more: Matches) -> "History[M_co]":
        return replace(self, matches={**self.matches, **more})

    def of_eye(self, new: Acquisition) -> list[M_co]:
        """Return the same side's other cubes, or its other rings, oldest first."""
        return [
            each
            for each in self._by_time()
            if (each.acquisition.eye, each.is_ring) == (new.eye, new.protocol.is_ring)
            and each.uid != new.source.instance_uid
        ]

    def trend_of(self, new: MeasuredScan) -> list[MeasuredScan]:
        """Return the other scans that share a trend with `new`, as its segmenter measured them."""
        omitted = self._omitted(new)
        found = (each for each in self.of_eye(new.acquisition) if each.uid not in omitted)
        return [measured for each in found if (measured := each.on(new.basis))]

    def trends(self, segmenters: Mapping[Eye, str]) -> list[list[MeasuredScan]]:
        """Split the scans that passed quality into trends, each oldest first, and the latest trend
        first. A trend is as its eye's segmenter measured it, if that has measured its last scan.
        """
        trends, used = [], set[str]()
        for each in reversed(self._by_time()):
            last = each.by(segmenters[each.acquisition.eye]) or each
            if each.uid not in used and last.findings.quality.passed:
                trends.append([*(e for e in self.trend_of(last) if e.uid not in used), last])
                used.update(member.uid for member in trends[-1])
        return trends

    def follow_up(self, new: MeasuredScan) -> Findings:
        """Return the findings of `new`, which has passed quality, with its change since earlier
        visits and the list of those that are not compared.
        """
        findings, omitted, today = new.findings, self._omitted(new), new.acquisition.day
        if today is None:
            return findings
        earlier = [e for e in self.of_eye(new.acquisition) if _time(e) < _time(new)]
        trend = self.trend_of(new)
        visits = {d: e.findings for e in trend if (d := e.acquisition.day) and d < today}
        reasons = {
            day: omitted[each.uid]
            for each in earlier
            if (day := each.acquisition.day) and day < today and day not in visits
        }
        codes = {omitted.get(each.uid) for each in earlier}
        is_new_doubt = CautionCode.VESSELS_DIFFER not in findings.caution_codes
        if (
            VisitCode.OTHER_VESSELS in codes
            and not codes & {None, VisitCode.AWAITS_REVIEW, VisitCode.OTHER_GRID}
            and is_new_doubt
        ):
            findings = findings.with_cautions([_VESSELS_DIFFER])
        onsets = [onset for side, onset in self.neuritis if side == new.acquisition.eye]
        return findings.model_copy(
            update={
                "change": compute_change(visits | {today: findings}, onsets),
                "not_compared": [OmittedVisit(day=day, code=code) for day, code in reasons.items()],
            }
        )

    def last_visit(self, new: MeasuredScan) -> MeasuredScan | None:
        """Return the scan that the change of `new` is counted from, if it has one."""
        day = new.findings.change and new.findings.change.last_visit
        earlier = (each for each in reversed(self.trend_of(new)) if each.acquisition.day == day)
        return next(earlier, None) if day else None

    def at_visit_of(self, new: MeasuredScan) -> list[M_co]:
        """Return the scans of the same visit that `new` could be paired with, oldest first."""
        return [
            each
            for each in self._showable_with(new)
            if each.segmenter == new.segmenter
            and have_same_setup(each.acquisition, new.acquisition)
        ]

    def other_kind(self, new: MeasuredScan) -> list[M_co]:
        """Return the visit's rings beside a cube, or its cubes beside a ring: the last of each eye,
        in one protocol. A pair comes first, then the usual circle, then the latest protocol.
        """
        found = [each for each in self._showable_with(new) if each.is_ring != new.is_ring]
        if not found or CautionCode.VESSELS_DIFFER in new.findings.caution_codes:
            return []

        def latest_like(scan: MeasuredScan) -> list[M_co]:
            return list({e.acquisition.eye: e for e in History(found).at_visit_of(scan)}.values())

        def preference(scan: MeasuredScan) -> tuple[int, float]:
            off_mm = abs(scan.acquisition.protocol.width_mm - USUAL_DIAMETER_MM) * scan.is_ring
            return len(latest_like(scan)), -off_mm

        return latest_like(max(reversed(found), key=preference))

    def _showable_with(self, new: MeasuredScan) -> list[M_co]:
        """Return the scans of the same visit that another's report may show, oldest first."""
        return [
            each
            for each in self._by_time()
            if each.findings.quality.passed
            and not (each.is_reissuing or each.is_held)
            and CautionCode.VESSELS_DIFFER not in each.findings.caution_codes
            and are_of_one_visit(each.acquisition, new.acquisition)
        ]

    def pair_of(self, new: MeasuredScan) -> tuple[M_co, M_co] | None:
        """Return the visit's latest right and left scans, if `new` is one of the two. `new` must
        already be in `scans`.
        """
        latest = {each.acquisition.eye: each for each in self.at_visit_of(new)}
        if len(latest) < len(Eye) or latest[new.acquisition.eye].acquisition != new.acquisition:
            return None
        return latest[Eye.RIGHT], latest[Eye.LEFT]

    def fellow_of(self, new: MeasuredScan) -> MeasuredScan | None:
        """Return the fellow eye's scan that `new` would pair with. `new` is not in `scans` yet."""
        both = History[MeasuredScan]([*self.scans, new]).pair_of(new) or ()
        return next((each for each in both if each is not new), None)

    def _omitted(self, new: MeasuredScan) -> dict[str, VisitCode]:
        """Return why each other scan of the same side, by its UID, is left out of the trend."""
        others, omitted = self.of_eye(new.acquisition), {}
        same_eye = of_same_eye(new.uid, [each.uid for each in others], self.matches)
        for each in others:
            measured = each.on(new.basis) or each.by(new.segmenter) or each
            if each.acquisition.device != new.acquisition.device:
                omitted[each.uid] = VisitCode.OTHER_DEVICE
            elif not have_same_setup(each.acquisition, new.acquisition):
                omitted[each.uid] = VisitCode.OTHER_PROTOCOL
            elif not measured.findings.quality.passed:
                omitted[each.uid] = VisitCode.NOT_MEASURED
            elif measured.segmenter != new.segmenter:
                omitted[each.uid] = VisitCode.OTHER_SEGMENTER
            elif each.uid not in same_eye:
                omitted[each.uid] = VisitCode.OTHER_VESSELS
            elif each.is_held:
                omitted[each.uid] = VisitCode.AWAITS_REVIEW
            elif not each.on(new.basis):
                omitted[each.uid] = VisitCode.OTHER_GRID
        return omitted

    def _by_time(self) -> list[M_co]:
        """Return the scans oldest first. Of two with one time, the later to arrive comes last."""
        return sorted(self.scans, key=_time)


def _time(scan: MeasuredScan) -> datetime:
    return scan.acquisition.taken or datetime.min  # noqa: DTZ901
