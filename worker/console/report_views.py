"""Gather a scan's visit from the database, to show the report's two views on the scan page."""

from dataclasses import dataclass

from ai.core.findings import Findings
from worker.console.auth import User
from worker.console.scan_detail import get_scan
from worker.core.enums import AnalysisKind
from worker.patients.stored_history import PICTURES, load_history
from worker.pipeline.history import MeasuredScan
from worker.pipeline.visit_reports import report_contents, shown_with
from worker.rendering.contents import ReportContents, ReportStyle, ShownScan
from worker.rendering.summary import Statement, failure_summary
from worker.rendering.views import View, build_view, printed_kinds


@dataclass(frozen=True)
class ScanViews:
    """The statements that open each page of a scan's PDF, and each view with whether it is one."""

    summaries: list[list[Statement]]
    views: list[tuple[View, bool]]


def load_views(user: User, scan_id: int, *, with_pictures: bool) -> ScanViews:
    """Build the views from the visit's current results, and record whose numbers they show.

    Unlike the PDF, they take in the scans that came after this one.
    """
    root = user.site.settings.data_dir
    with user.database.begin() as session:
        scan, result = get_scan(session, scan_id)
        findings = Findings.model_validate(result.findings) if result else None
        if not (result and findings and findings.models and result.acquisition):
            return ScanViews([], [])
        if not findings.quality.passed:
            return ScanViews([failure_summary(findings)], [])
        name, pair = (result.files or {}).get(PICTURES), result.current_comparison
        own = MeasuredScan(result.acquisition, findings, pictures=root / name if name else None)
        paired = {pair.right.scan_id, pair.left.scan_id} - {scan_id} if pair else set()
        past, style = load_history(session, scan_id, root), ReportStyle(scan.analyses)
    fellow = next((each for each in past.scans if each.scan_id in paired), None)
    others = shown_with(own, fellow, past, ReportStyle(frozenset(AnalysisKind)))
    if with_pictures:
        contents = report_contents(own, others, past)
    else:
        first, *rest = (ShownScan(each.acquisition, each.findings) for each in (own, *others))
        contents = ReportContents(first, rest)
    last = past.last_visit(own) if with_pictures else None
    uids = {each.uid for each in (*others, last) if each}
    shown = {scan_id, *(each.scan_id for each in past.scans if each.uid in uids)}
    if with_pictures:
        user.record_view("pictures", shown, in_parts=True)
    elif unrecorded := shown - {scan_id} - paired:  # `load_scan_detail` records the pair
        user.record_view("scan", unrecorded)
    printed = printed_kinds(findings, style)
    kinds = printed if findings.ring else list(AnalysisKind)
    views = [(build_view(kind, contents, style), kind in printed) for kind in kinds]
    return ScanViews([view.summary for view, is_printed in views if is_printed], views)
