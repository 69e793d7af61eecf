"""Hold a new scan's vessel pattern against those of the eye's other scans."""

from dataclasses import dataclass, field

from ai.comparison.same_eye import VesselPattern, match_patterns
from ai.core.eye_match import EyeMatch
from dicom_io.reading.acquisition import Acquisition
from worker.pipeline.comparability import have_same_setup, matched_with
from worker.pipeline.history import History, MeasuredScan
from worker.pipeline.reviewing import PlacedGrid


@dataclass
class VesselMatcher:
    """Collects one scan's matches, and the spot on which a matching scan has its grid."""

    acquisition: Acquisition
    segmenter: str
    matches: dict[frozenset[str], EyeMatch] = field(default_factory=dict)
    grid: PlacedGrid = field(default_factory=PlacedGrid)
    _tried: set[str] = field(default_factory=set)

    def match(self, history: History[MeasuredScan], pattern: VesselPattern) -> PlacedGrid:
        """Match the pattern with each comparable scan not tried yet, and return the grid's centre.

        A scan whose grid a reviewer has placed goes first, and then the nearest in time. Scans that
        are known to match it need no match of their own.
        """
        own = self.acquisition.source.instance_uid
        for other in self._candidates(history):
            known = history.with_matches(self.matches).matches
            is_settled = self.grid.center is not None and other.uid in matched_with(own, known)
            if other.pattern is None or other.uid in self._tried or is_settled:
                continue
            self._tried.add(other.uid)
            try:
                alignment = match_patterns(VesselPattern.from_bytes(other.pattern), pattern)
            except ValueError:  # a damaged pattern decides nothing
                continue
            if alignment.center and not self.grid.center:
                self.grid = PlacedGrid(alignment.center, other.findings.grid_moved_at)
            # A stored match stands, since an administrator may have overruled a mismatch.
            if alignment.verdict != EyeMatch.UNSURE and other.uid not in matched_with(own, known):
                self.matches[frozenset({own, other.uid})] = alignment.verdict
        return self.grid

    def _candidates(self, history: History[MeasuredScan]) -> list[MeasuredScan]:
        def distance(scan: MeasuredScan) -> tuple[float, float]:
            then, now = scan.acquisition.taken, self.acquisition.taken
            moved = scan.findings.grid_moved_at
            seconds = abs((then - now).total_seconds()) if then and now else float("inf")
            return -moved.timestamp() if moved else 0, seconds

        found = (each.by(self.segmenter) or each for each in history.of_eye(self.acquisition))
        comparable = (e for e in found if have_same_setup(e.acquisition, self.acquisition))
        return sorted(comparable, key=distance)


def same_spot(like: MeasuredScan, visit: MeasuredScan) -> tuple[float, float] | None:
    """Return where the grid of `like` lies in another visit, or None without a vessel match."""
    if not (like.pattern and visit.pattern):
        return None
    return match_patterns(*map(VesselPattern.from_bytes, (like.pattern, visit.pattern))).center
