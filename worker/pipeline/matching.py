"""Hold a new scan's vessel pattern against those of the eye's other scans."""

from dataclasses import dataclass, field

from ai.comparison.same_eye import EyeMatch, VesselPattern, match_patterns
from dicom_io.reading.acquisition import Acquisition
from worker.pipeline.comparability import have_same_setup, matched_with
from worker.pipeline.history import History, MeasuredScan


@dataclass
class VesselMatcher:
    """Collects one scan's matches, and the spot on which a matching scan has its grid."""

    acquisition: Acquisition
    segmenter: str
    matches: dict[frozenset[str], EyeMatch] = field(default_factory=dict)
    center: tuple[float, float] | None = None  # as (B-scan, column)
    _tried: set[str] = field(default_factory=set)

    def match(
        self, history: History[MeasuredScan], pattern: VesselPattern
    ) -> tuple[float, float] | None:
        """Match the pattern with each comparable scan not tried yet, and return the grid's centre.

        The nearest in time goes first. Scans that are known to match it need no match of their own.
        """
        own = self.acquisition.source.instance_uid
        for other in self._candidates(history):
            known = history.with_matches(self.matches).matches
            is_settled = self.center is not None and other.uid in matched_with(own, known)
            if other.pattern is None or other.uid in self._tried or is_settled:
                continue
            self._tried.add(other.uid)
            try:
                alignment = match_patterns(VesselPattern.from_bytes(other.pattern), pattern)
            except ValueError:  # a damaged pattern decides nothing
                continue
            self.center = self.center or alignment.center
            # A stored match stands, since an administrator may have overruled a mismatch.
            if alignment.verdict != EyeMatch.UNSURE and other.uid not in matched_with(own, known):
                self.matches[frozenset({own, other.uid})] = alignment.verdict
        return self.center

    def _candidates(self, history: History[MeasuredScan]) -> list[MeasuredScan]:
        def distance(scan: MeasuredScan) -> float:
            then, now = scan.acquisition.taken, self.acquisition.taken
            return abs((then - now).total_seconds()) if then and now else float("inf")

        found = (each.by(self.segmenter) or each for each in history.of_eye(self.acquisition))
        comparable = (e for e in found if have_same_setup(e.acquisition, self.acquisition))
        return sorted(comparable, key=distance)
