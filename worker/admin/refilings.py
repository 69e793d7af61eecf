"""What each kind of correction writes to its scans' rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from dicom_io.reading.demographics import Demographics
from worker.audit.filters import Day, Number, Options, Text
from worker.core.enums import CorrectionKind, IdentityDoubt, ScanState
from worker.db.tables import Neuritis, Scan, VesselMatch
from worker.patients.filing import Filing, before_any_move, new_record
from worker.patients.lookup import (
    NoSuchPatientError,
    PatientQuery,
    load_demographics,
    scans_of,
    select_mismatches,
)
from worker.pipeline.comparability import matched_with
from worker.pipeline.identity import are_in_conflict

StatedReason = Annotated[
    Text, Field(min_length=1, description="Kept for the audit, and not sent to any PACS.")
]
# A value that our DICOM objects can carry.
DicomText = Annotated[str, Field(max_length=64, pattern=r"^[^\x00-\x1f\x7f\\]*$")]


class CorrectionRequest(Options, frozen=True):
    """One correction. `merge` names two patients, `split` scans or an ID, and the others scans."""

    kind: CorrectionKind
    reason: StatedReason
    scans: list[Number] = Field([], max_length=1000)
    patient: Text | None = Field(None, description="The patient ID to merge or to split.")
    issuer: Text | None = None
    record: Number | None = None
    to: Text | None = Field(None, description="The patient ID to merge into or to move to.")
    to_issuer: Text | None = None
    to_record: Number | None = None
    name: DicomText | None = Field(None, description="For a move to a patient without scans.")
    born: Day | None = None
    sex: Literal["F", "M", "O"] | None = None
    eye: Eye | None = None


class Snapshot(BaseModel):
    """What a correction replaced. It is stored for the undo, so fields may only be added."""

    scans: dict[int, Filing] = {}
    neuritis: dict[int, int] = {}  # each episode's record
    matches: list[tuple[int, int]] = []  # pairs of scans whose vessels differed


@dataclass
class Refiling:
    """Checks one request and applies it to the rows. The caller holds the patient lock."""

    session: Session
    request: CorrectionRequest
    _before: Snapshot = field(default_factory=Snapshot)

    def apply(self) -> Snapshot:
        """Make the change, and return what it replaced. Raise UserError if it makes no sense."""
        {
            CorrectionKind.MERGE: self._merge,
            CorrectionKind.SPLIT: self._split,
            CorrectionKind.MOVE: self._move,
            CorrectionKind.EYE: self._set_eye,
            CorrectionKind.SAME_EYE: self._accept_vessels,
        }[self.request.kind]()
        return self._before

    def _merge(self) -> None:
        request = self.request
        source = PatientQuery(request.patient, request.issuer, request.record).find(self.session)
        if (target := self._target()) == source:
            raise UserError(f"Both are record {source} already.")
        scans = scans_of(self.session, source)
        if not all(each.patient_id for each in scans):
            raise UserError("That scan has no patient ID: move it instead, which gives it one.")
        self._change(scans_of(self.session, target), confirmed=True)
        self._change(scans, record_id=target, confirmed=True, merged=True)
        for episode in self.session.scalars(select(Neuritis).filter_by(record_id=source)):
            self._before.neuritis[episode.id], episode.record_id = source, target

    def _split(self) -> None:
        """Confirm the people under an ID as different, after making one of the named scans."""
        named = self._with_their_studies() if self.request.scans else []
        patient_id, issuer = self._id_to_split(named)
        under_id = select(Scan).filter_by(patient_id=patient_id, patient_id_issuer=issuer)
        placed = under_id.where(
            Scan.is_evidence, Scan.doubt.is_distinct_from(IdentityDoubt.UNPLACED)
        )
        others = [each for each in self.session.scalars(placed) if each not in named]
        kept = (
            [e for e in scans_of(self.session, named[0].record_id) if e not in named]
            if named
            else []
        )
        if any(each.is_evidence for each in kept):
            self._change([each for each in kept if each.is_evidence], confirmed=True)
            self._change(
                named, record_id=new_record(self.session, patient_id, issuer), merged=False
            )
        elif not any(each.doubt for each in (*named, *others)):
            raise UserError("There is nothing to split: name the scans that are another person's.")
        self._change([*named, *others], confirmed=True)

    def _id_to_split(self, named: Sequence[Scan]) -> tuple[str, str]:
        if named:
            return named[0].patient_id, named[0].patient_id_issuer
        request = self.request
        stating = select(Scan.patient_id_issuer).filter_by(patient_id=request.patient).distinct()
        issuers = [e for e in self.session.scalars(stating) if request.issuer in (None, e)]
        if not (request.patient and issuers):
            raise UserError("Name the scans of the other person, or a patient ID that has scans.")
        if len(issuers) > 1:
            raise UserError("That patient ID has several issuers: name one.")
        return request.patient, issuers[0]

    def _move(self) -> None:
        scans = self._with_their_studies()
        target, who = self._target_of_move()
        if target == scans[0].record_id:
            raise UserError(f"Scan {scans[0].id} is in record {target} already.")
        self._change(scans_of(self.session, target), confirmed=True)
        self._change(scans, record_id=target, confirmed=True, merged=False)
        for scan in scans:
            own = before_any_move(self.session, scan)
            is_same_id = (own.patient_id, own.issuer) == (who.patient_id, who.issuer)
            if not is_same_id or are_in_conflict(own, who):
                self._change([scan], who=who, moved=True)
            elif own != scan.demographics:
                self._change([scan], who=own, moved=False)

    def _target_of_move(self) -> tuple[int, Demographics]:
        """Return the record to move to, and its patient. With a name, it is a new one."""
        request = self.request
        try:
            target = self._target()
        except NoSuchPatientError:
            if not (request.to and request.name):
                raise UserError(
                    "No scan has come for the patient to move to: check the ID, or give the "
                    "patient's name to create them."
                ) from None
            who = Demographics(
                patient_id=request.to,
                issuer=request.to_issuer or "",
                name=request.name,
                birth_date=request.born,
                sex=request.sex or "",
            )
            if not all(map(_is_dicom_text, (who.patient_id, who.issuer))):
                raise UserError("An ID or issuer has at most 64 characters, and no \\.") from None
            return new_record(self.session, who.patient_id, who.issuer), who
        if request.name or request.born or request.sex:
            raise UserError("That patient ID has scans: leave out the name, birth date and sex.")
        return target, load_demographics(self.session, target)

    def _target(self) -> int:
        request = self.request
        target = PatientQuery(request.to, request.to_issuer, request.to_record).find(self.session)
        if not load_demographics(self.session, target).patient_id:
            raise UserError(f"Record {target} has no patient ID, so no scan can join it.")
        return target

    def _set_eye(self) -> None:
        if (eye := self.request.eye) is None:
            raise UserError("Name the eye that the scan really shows: R or L.")
        for scan in self._tomograms():
            if eye == (scan.corrected_eye or (scan.current_result and scan.current_result.eye)):
                raise UserError(f"Scan {scan.id} counts as the {eye.name.lower()} eye already.")
            is_reversal = scan.corrected_eye and scan.results and scan.results[0].eye == eye
            self._change([scan], corrected_eye=None if is_reversal else eye)

    def _accept_vessels(self) -> None:
        """Overrule the mismatches of these scans, and those between the scans that then match."""
        scans = self._tomograms()
        in_record = [each.id for each in scans_of(self.session, scans[0].record_id)]
        rows = self.session.scalars(select(VesselMatch).where(VesselMatch.of(in_record))).all()
        differing = self.session.scalars(select_mismatches().where(VesselMatch.of(in_record))).all()
        named = {each.id for each in scans}
        if not (own := [each.pair for each in differing if each.pair & named]):
            raise UserError("The vessels of that scan differ from no other scan of its patient.")
        verdicts = {e.pair: e.verdict for e in rows} | dict.fromkeys(own, EyeMatch.SAME)
        joined = matched_with(min(own[0]), verdicts)
        for row in (each for each in differing if each.pair <= joined):
            row.verdict = EyeMatch.SAME
            self._before.matches.append((row.scan_id, row.other_id))
            self._change(self.session.get_one(Scan, each) for each in row.pair)

    def _named(self) -> list[Scan]:
        """Return the scans that the request names, which must be of one patient."""
        if not self.request.scans:
            raise UserError("Name the scans to correct, by their numbers.")
        scans = []
        for number in sorted(set(self.request.scans)):
            if (scan := self.session.get(Scan, number)) is None:
                raise UserError(f"There is no scan {number}: see `octopacs audit scans`.")
            if scan.state == ScanState.ERASED:
                raise UserError(f"The patient of scan {number} was erased.")
            scans.append(scan)
        if len({each.record_id for each in scans}) > 1:
            raise UserError("Those scans are in several records: correct one record's at a time.")
        return scans

    def _tomograms(self) -> list[Scan]:
        scans = self._named()
        if other := next((each for each in scans if not each.is_evidence), None):
            raise UserError(f"Scan {other.id} is no OCT scan, or is withdrawn or a duplicate.")
        return scans

    def _with_their_studies(self) -> list[Scan]:
        """Return the named scans, with the other objects of each study that keeps no tomogram."""
        named = self._named()
        others = [e for e in scans_of(self.session, named[0].record_id) if e not in named]
        emptied = {each.study_instance_uid for each in named if each.is_evidence}
        emptied -= {each.study_instance_uid for each in others if each.is_evidence}
        return named + [each for each in others if each.study_instance_uid in emptied]

    def _change(self, scans: Iterable[Scan], **values: object) -> None:
        for scan in list(scans):
            filing = Filing.of(scan)
            self._before.scans.setdefault(scan.id, filing)
            filing.model_copy(update=values).write_to(scan)


def _is_dicom_text(value: str) -> bool:
    return len(value) <= 64 and value.isprintable() and "\\" not in value
