"""The newest scans, and the search among them."""

import re
from enum import StrEnum

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select, union
from sqlalchemy.orm import Session, selectinload

from ai.core.anatomy import Layer
from ai.core.codes import CautionCode, ReasonCode
from ai.core.findings import TOTAL, Findings
from dicom_io.reading.names import search_key
from worker.audit.filters import Number, Options, Text
from worker.audit.problems import needs_attention
from worker.audit.records import Patient, Study, Time
from worker.audit.scans import overall
from worker.console.visitors import Visitor
from worker.core.enums import SET_ASIDE, UNDER_WAY, UNFINISHED
from worker.db.engine import now
from worker.db.tables import Delivery, Scan

_LINES = 50


class Show(StrEnum):
    ALL = "all"
    IN_PROGRESS = "in_progress"
    NEEDS_ATTENTION = "needs_attention"
    SKIPPED = "skipped"


class Wanted(Options, frozen=True):
    search: Text = Field("", description="A patient ID, an accession, a name's start, or #12.")
    show: Show = Show.ALL
    before: Number | None = Field(None, description="The `older` of the page before.")


class Line(BaseModel, frozen=True):
    scan: int
    received_at: Time
    sender: str
    patient: Patient
    study: Study
    state: str
    reason: str | None
    reason_code: ReasonCode | None
    delivery: str
    is_held_up: bool
    eye: str | None
    passed_quality: bool | None
    center_um: float | None
    gcipl_um: float | None
    wet: bool | None
    cautions: list[str]
    caution_codes: list[CautionCode]

    @classmethod
    def of(cls, scan: Scan) -> "Line":
        found = Findings(**result.findings) if (result := scan.current_result) else None
        um = (found.thickness_um if found else None) or {}
        return cls(
            scan=scan.id,
            received_at=scan.received_at,
            sender=scan.sender_ae_title,
            patient=Patient.of(scan),
            study=Study.of(scan),
            state=scan.state,
            reason=scan.reason,
            reason_code=scan.reason_code,
            delivery=overall(scan.deliveries, owes_more=scan.state in UNFINISHED),
            is_held_up=any(each.error for each in scan.deliveries),
            eye=found.eye if found else None,
            passed_quality=found.quality.passed if found and found.models else None,
            center_um=um.get(TOTAL, {}).get("center"),
            gcipl_um=um.get(Layer.GCIPL, {}).get("annulus"),
            wet=found.wet if found and found.wet_nl() is not None else None,
            cautions=found.cautions if found else [],
            caution_codes=found.caution_codes if found else [],
        )


class Worklist(BaseModel, frozen=True):
    lines: list[Line]
    older: int | None


def worklist(visitor: Visitor, wanted: Wanted) -> Worklist:
    loads = selectinload(Scan.results), selectinload(Scan.deliveries)
    with visitor.database.begin() as session:
        query = select(Scan).where(*_conditions(session, wanted)).options(*loads)
        scans = session.scalars(query.order_by(Scan.id.desc()).limit(_LINES + 1)).all()
    lines = list(map(Line.of, scans[:_LINES]))
    visitor.sees("worklist", (each.scan for each in lines))
    return Worklist(lines=lines, older=lines[-1].scan if len(scans) > _LINES else None)


def _conditions(session: Session, wanted: Wanted) -> list[ColumnElement[bool]]:
    found = [Scan.id < wanted.before] if wanted.before else []
    if wanted.search:
        found.append(_matches(wanted.search))
    if wanted.show == Show.NEEDS_ATTENTION:
        found.append(needs_attention(now(session)))
    elif wanted.show == Show.SKIPPED:
        found.append(Scan.state.in_(SET_ASIDE))
    elif wanted.show == Show.IN_PROGRESS:
        analyzing = select(Scan.id).where(Scan.state.in_(UNFINISHED)).correlate(None)
        sending = select(Delivery.scan_id).where(Delivery.state.in_(UNDER_WAY))
        found.append(Scan.id.in_(union(analyzing, sending)))
    return found


def _matches(text: str) -> ColumnElement[bool]:
    """Each way has its own index, which a planner would pass over for an OR."""
    spellings = {text, text.upper(), text.lower()}
    ways: list[ColumnElement[bool]] = [
        Scan.patient_id.in_(spellings),
        Scan.accession_number.in_(spellings),
    ]
    if start := search_key(text):
        ways.append((Scan.name_key >= start) & (Scan.name_key < f"{start}\U0010ffff"))
    if re.fullmatch(r"#[0-9]{1,18}", text):  # a bare number is more likely another patient's ID
        ways.append(Scan.id == int(text[1:]))
    return Scan.id.in_(union(*(select(Scan.id).where(each).correlate(None) for each in ways)))
