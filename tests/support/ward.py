"""The service with known eyes: each scan's pixels say whose eye it is, and which visit."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from pydicom import uid

from ai.comparison.same_eye import Alignment
from ai.core.anatomy import Eye
from ai.core.eye_match import EyeMatch
from ai.core.findings import Quality
from dicom_io.writing.attributes import clean_source, new_object, new_series
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import noise_volume
from tests.support.findings import measured
from tests.support.queries import audit
from tests.support.site import Site
from worker.admin.correcting import Corrector
from worker.admin.refilings import CorrectionRequest
from worker.audit.ledger_counts import count_ledger
from worker.db.tables import Scan
from worker.health.alarms import find_alarms
from worker.pipeline import matching, result_objects, visit_reports
from worker.storage.retention import Retention
from worker.storage.spool import Spool

PEOPLE = {
    "anna": {
        "PatientID": "A",
        "PatientName": "Abel^Anna",
        "PatientBirthDate": "19800101",
        "PatientSex": "F",
    },
    "bert": {
        "PatientID": "B",
        "PatientName": "Bach^Bert",
        "PatientBirthDate": "19500101",
        "PatientSex": "M",
    },
    "cleo": {
        "PatientID": "C",
        "PatientName": "Çelik^Cleo",
        "PatientBirthDate": "19700101",
        "PatientSex": "F",
    },
}
BLANK = {"PatientName": "", "PatientBirthDate": "", "PatientSex": ""}


def gcipl(person, year, segmenter=0):
    """An eye's true value, from which `whose` can tell the person again."""
    return round(20 * (3 + list(PEOPLE).index(person)) + 10 - (year - 2020) + segmenter / 10, 1)


def whose(um):
    return list(PEOPLE)[int(um // 20) - 3]


def visit(person, year, eye="R", *, labeled=None, faint=False, **attributes):
    """A scan of this person's eye, under their own header unless `attributes` say otherwise."""
    volume = noise_volume(Eye(labeled or eye))
    for k, code in enumerate((list(PEOPLE).index(person), year - 2000, eye == "L", faint)):
        volume.bscans[k] = code
    made = build_tomogram(volume)
    made.SpecificCharacterSet = "ISO_IR 192"
    made.update(PEOPLE[person] | {"StudyDate": f"{year}0105", "StudyTime": "0900"} | attributes)
    return made


def corrected(scan, **attributes):
    """The same object and UID, as a device sends it after its header was corrected."""
    again = deepcopy(scan)
    again.update(attributes)
    return again


class Ward(Site):
    """A Site with stub objects, whose analyzer and vessel matcher read the pixels' codes."""

    def __init__(self, settings, database, analysis, monkeypatch):
        super().__init__(settings, database, analysis)
        self.segmenter, self.analysis = 0, replace(analysis, cube=None)
        pictures = SimpleNamespace(of=lambda *_, **__: SimpleNamespace(to_npz=lambda: b"npz"))
        monkeypatch.setattr(matching, "match_patterns", _match)
        monkeypatch.setattr(result_objects, "Pictures", pictures)
        monkeypatch.setattr(result_objects, "build_seg", lambda header, *_: _stub(header, 9001))
        monkeypatch.setattr(
            result_objects, "build_sr", lambda header, *_, **__: _stub(header, 9002)
        )
        monkeypatch.setattr(visit_reports, "build_comparison", lambda e, *_: _stub(e, 9004))
        monkeypatch.setattr("dicom_io.reading.stack.Placement.to_source", lambda _, labels: labels)

    @property
    def models(self):
        return measured(segmenter=f"model{self.segmenter}").models

    def analyze(self, volume, place_grid=None, *review):
        self.volumes.append(volume)
        while self.during_analysis:
            self.during_analysis.pop()()
        person, year, is_left, faint = volume.bscans[:4, 0, 0].tolist()
        um = gcipl(list(PEOPLE)[person], 2000 + year, self.segmenter)
        findings = measured(volume.eye, um, segmenter=self.models.segmenter_sha256)
        findings.thickness_um["GCIPL"]["center"] = 30.0
        if is_left != (volume.eye == Eye.LEFT):
            failed = {
                "quality": Quality(),
                "thickness_um": None,
                "fluid_nl": None,
                "reason": "Eye.",
            }
            return replace(self.analysis, findings=findings.model_copy(update=failed), retina=None)
        pattern = replace(self.analysis.pattern, center=(-1.0 if faint else person, is_left))
        if place_grid:
            place_grid(pattern)
        return replace(self.analysis, findings=findings, pattern=pattern)

    def number(self, scan):
        """The number of the scan in use with this object's UID."""
        return self.rows(Scan, sop_instance_uid=scan.SOPInstanceUID, replaced_by=None)[0].id

    def correct(self, kind, *scans, preview=False, **options):
        numbers = list(map(self.number, scans))
        request = CorrectionRequest(kind=kind, reason="Checked", scans=numbers, **options)
        return self._corrector(preview).correct(request)

    def undo(self, number):
        return self._corrector(False).undo(number, "Mistaken")

    def _corrector(self, preview):
        return Corrector(self.database, Spool(self.settings.data_dir), preview)

    def trend(self, scan):
        """The years of the visits in the trend of the scan's current report."""
        (result,) = self.results(scan)
        return [int(each["day"][:4]) for each in (result["change"] or {}).get("visits", [])]

    def cautions(self, scan):
        return self.results(scan)[0]["caution_codes"]

    def records(self):
        return sorted(each["scans"] for each in audit(self.database, "patients"))

    def alarms(self):
        ledger = count_ledger(self.database)
        with self.database.begin() as session:
            found = {each.name for each in find_alarms(session, self.settings, ledger)}
        return found - {"role"}


def _stub(header, number):
    series = new_series(number, "stub")
    return new_object(clean_source(header), uid.BasicTextSRStorage, "SR", series)


def _match(earlier, later):
    if -1 in (earlier.center[0], later.center[0]):
        return Alignment(EyeMatch.UNSURE, 0)
    if earlier.center != later.center:
        return Alignment(EyeMatch.DIFFERENT, 0)
    return Alignment(EyeMatch.SAME, 9, (6.0, 32.0))


def expire(ward, *numbers):
    """Have retention delete these scans."""
    ward.change(Scan, Scan.id.in_(numbers), received_at=datetime.now(UTC) - timedelta(days=31))
    limit = ward.settings.retention.model_copy(update={"keep_days": 30})
    settings = ward.settings.model_copy(update={"retention": limit})
    retention = Retention(settings, ward.database, Spool(settings.data_dir))
    while retention.delete_next():
        pass
    assert all(each.deleted_at for each in ward.rows(Scan) if each.id in numbers)


def rot(site, path, *, keep=None):
    """Change some bytes near a stored file's end, or cut it to the share `keep`."""
    content = (file := site.settings.data_dir / path).read_bytes()
    changed = content[:-300] + bytes(each ^ 1 for each in content[-300:-200]) + content[-200:]
    file.write_bytes(content[: int(len(content) * keep)] if keep else changed)
