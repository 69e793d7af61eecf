"""Tell the patients in a set of files apart, by the rule that the service files scans with."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pydicom import uid

from dicom_io.reading.demographics import Demographics
from dicom_io.reading.files import read_header
from dicom_io.reading.header import text
from worker.core.enums import IdentityDoubt
from worker.pipeline.identity import FiledObject, group_by_person


def group_files(paths: list[Path]) -> dict[Path, tuple[int | None, IdentityDoubt | None]]:
    """Map each tomogram that has a patient ID to a number for its person, and to any doubt.

    The number is None if the scan could be of more than one person.
    """
    by_id: dict[tuple[str, str], list[FiledObject]] = defaultdict(list)
    for number, path in enumerate(paths):
        with suppress(Exception):  # an unreadable file is reported when it is processed
            who = Demographics.of(header := read_header(path))
            if who.patient_id and header.SOPClassUID == uid.OphthalmicTomographyImageStorage:
                stated = FiledObject(number, who, text(header, "StudyInstanceUID"), True)
                by_id[who.patient_id, who.issuer].append(stated)
    people = (person for objects in by_id.values() for person in group_by_person(objects, {}))
    return {
        paths[each.number]: (None if person.doubt == IdentityDoubt.UNPLACED else k, person.doubt)
        for k, person in enumerate(people)
        for each in person.objects
    }
