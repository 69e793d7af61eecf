"""Choose the scans that a new one is compared with. The service and `analyze` share this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Generic, TypeVar

from ai.comparison.follow_up import compute_change
from ai.core.anatomy import Eye
from ai.core.change import Change
from ai.core.findings import Findings
from dicom_io.reading.acquisition import Acquisition
from worker.pipeline.comparability import are_of_one_visit, have_same_setup, of_same_person


@dataclass(frozen=True)
class MeasuredScan:
    """A scan that passed quality, with its findings and the pictures for its report."""

    acquisition: Acquisition
    findings: Findings
    pictures: Path | bytes | None = field(default=None, kw_only=True)  # an .npz file or its bytes

    @property
    def segmenter(self) -> str:
        """The SHA-256 of the segmenter that measured the scan."""
        assert self.findings.models is not None
        return self.findings.models.segmenter_sha256


M_co = TypeVar("M_co", bound=MeasuredScan, covariant=True)


@dataclass(frozen=True)
class History(Generic[M_co]):
    """Scans that a new one may be compared with, and the onsets of optic neuritis."""

    scans: Sequence[M_co] = ()  # in the order in which they arrived
    neuritis: Sequence[tuple[Eye, date]] = ()  # of the new scan's patient

    def change_in(self, new: MeasuredScan) -> Change | None:
        """Compute the eye's change since its earlier comparable visits, if there are any."""
        today, eye = new.acquisition.day, new.acquisition.eye
        if today is None:
            return None
        visits = {
            day: each.findings
            for each in self.comparable_with(new)
            if each.acquisition.eye == eye and (day := each.acquisition.day) and day < today
        }
        onsets = [onset for side, onset in self.neuritis if side == eye]
        return compute_change(visits | {today: new.findings}, onsets)

    def at_visit_of(self, new: MeasuredScan) -> list[M_co]:
        """Return the comparable scans of the same visit as `new`, oldest first."""
        return [
            each
            for each in self.comparable_with(new)
            if are_of_one_visit(each.acquisition, new.acquisition)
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

    def comparable_with(self, new: MeasuredScan) -> list[M_co]:
        """Return the scans of the same person, device, protocol and segmenter, oldest first.

        Of two with the same acquisition time, the later to arrive comes last.
        """
        comparable = (
            each
            for each in of_same_person(new.acquisition, self.scans, lambda e: e.acquisition)
            if each.segmenter == new.segmenter
            and have_same_setup(each.acquisition, new.acquisition)
        )
        return sorted(comparable, key=lambda each: each.acquisition.taken or datetime.min)  # noqa: DTZ901
