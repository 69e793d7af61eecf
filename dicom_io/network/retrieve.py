"""Find OCT studies in a PACS, and fetch their objects by C-MOVE or C-GET."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from dicom_io.core.errors import UnreadableError
from dicom_io.network.association import Peer, associate, check_status
from dicom_io.network.errors import SendError
from dicom_io.network.storage_scp import StorageSCP
from dicom_io.reading.decoder import SYNTAXES
from dicom_io.reading.header import as_date, text
from dicom_io.reading.pixels import MAYBE_LOSSY

# The SOP classes of the Study Root Query/Retrieve Information Model.
_FIND, _MOVE, _GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{k}") for k in (1, 2, 3))
_MODALITIES = ("OP", "OPT")  # localizers first, so that no scan is analysed twice
_SOP_CLASSES = (
    uid.OphthalmicTomographyImageStorage,
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
)
_MAX_MATCHES = 50_000
_MAX_KEY_LENGTH = 256  # four times the standard's, and what is kept of each match is bounded
_FETCH_S = 1800  # an archive may have to recall a study from tape


@dataclass(frozen=True)
class StudyQuery:
    """The Study Date range, inclusive, and the Patient ID to search for. None matches any."""

    since: date | None
    until: date | None
    patient_id: str | None = None


@dataclass(frozen=True)
class RemoteObject:
    """The UIDs of one object in a PACS."""

    study_uid: str
    series_uid: str
    instance_uid: str


def find_studies(peer: Peer, calling: str, search: StudyQuery) -> list[str]:
    """Return the UIDs of the OCT studies that match, oldest first.

    Dates and Patient IDs are checked again here, since a PACS may match loosely or ignore a key.
    """
    days = [f"{day:%Y%m%d}" if day else "" for day in (search.since, search.until)]
    keys = {
        "StudyInstanceUID": "",
        "StudyDate": "-".join(dict.fromkeys(days)),
        "StudyTime": "",
        "PatientID": search.patient_id or "",
        "ModalitiesInStudy": "OPT",
    }
    with associate(peer, calling, [build_context(_FIND)]) as association:
        found = [each for each in _find(peer, association, "STUDY", keys) if _matches(each, search)]
    found.sort(key=lambda each: (each["StudyDate"], each["StudyTime"]))
    return list(dict.fromkeys(filter(None, (each["StudyInstanceUID"] for each in found))))


def find_objects(peer: Peer, calling: str, study_uid: str) -> list[RemoteObject]:
    """List a study's photographs and then its tomograms, or nothing if it has no OPT series."""
    study, objects = {"StudyInstanceUID": study_uid}, []
    with associate(peer, calling, [build_context(_FIND)]) as association:
        found = _find(peer, association, "SERIES", dict(study, SeriesInstanceUID="", Modality=""))
        series = [(each["Modality"].upper(), each["SeriesInstanceUID"]) for each in found]
        if all(modality != "OPT" for modality, _ in series):
            return []
        for series_uid in (
            each for wanted in _MODALITIES for kind, each in series if kind == wanted
        ):
            keys = dict(study, SeriesInstanceUID=series_uid, SOPInstanceUID="", SOPClassUID="")
            objects += [
                RemoteObject(study_uid, series_uid, instance_uid)
                for each in _find(peer, association, "IMAGE", keys)
                # Without its UID, a retrieval would match everything.
                if (instance_uid := each["SOPInstanceUID"])
                and each["SOPClassUID"] in ("", *_SOP_CLASSES)
            ]
    return objects


def move(peer: Peer, calling: str, wanted: RemoteObject) -> None:
    """Have the PACS send one object, by C-MOVE, to the address that it has for our AE title."""
    with associate(peer, calling, [build_context(_MOVE)], answer_s=_FETCH_S) as association:
        *_, (last, _) = association.send_c_move(_identifier(wanted), calling, _MOVE)
    check_status(peer, last, "C-MOVE")


def get(peer: Peer, calling: str, wanted: RemoteObject, storing: StorageSCP) -> None:
    """Fetch one object by C-GET. Only lossless syntaxes are offered, as a PACS may transcode."""
    syntaxes = [each for each in SYNTAXES if each not in MAYBE_LOSSY]
    contexts = [build_context(_GET)]
    contexts += [build_context(kind, syntax) for kind in _SOP_CLASSES for syntax in syntaxes]
    roles = [build_role(kind, scp_role=True) for kind in _SOP_CLASSES]
    with associate(
        peer,
        calling,
        contexts,
        roles=roles,
        handlers=storing.handlers(),
        answer_s=_FETCH_S,
        limits=storing.limits,
    ) as association:
        if all(each.abstract_syntax != _GET for each in association.accepted_contexts):
            raise SendError(f"{peer} does not accept {_GET.name}.")
        *_, (last, _) = association.send_c_get(_identifier(wanted), _GET)
    check_status(peer, last, "C-GET (try --method move)")


def _find(
    peer: Peer, association: Association, level: str, keys: dict[str, str]
) -> Iterator[dict[str, str]]:
    """Yield each C-FIND match's `keys`. Raise SendError rather than end on an incomplete list."""
    for count, (status, found) in enumerate(association.send_c_find(_query(level, keys), _FIND)):
        category = "Status" in status and code_to_category(status.Status)
        if category == "Cancel":
            raise SendError(f"{peer} cut its answer short: raise its limit on C-FIND results.")
        if category != "Pending":
            check_status(peer, status, "C-FIND")
        elif (match := _read_match(found, keys)) is None or count >= _MAX_MATCHES:
            association.abort()
            raise SendError(f"{peer} sent an unreadable C-FIND match, or over {_MAX_MATCHES}.")
        else:
            yield match


def _read_match(found: Dataset | None, keywords: Iterable[str]) -> dict[str, str] | None:
    """Return the values of a match that were asked for, or None if it is unreadable."""
    if found is None:
        return None
    try:
        return {keyword: text(found, keyword)[:_MAX_KEY_LENGTH] for keyword in keywords}
    except UnreadableError:
        return None


def _matches(study: dict[str, str], search: StudyQuery) -> bool:
    day = as_date(study["StudyDate"])
    in_range = bool(day and (search.since or day) <= day <= (search.until or day))
    undated = not (search.since or search.until)
    return (undated or in_range) and search.patient_id in (None, study["PatientID"])


def _identifier(wanted: RemoteObject) -> Dataset:
    keys = {
        "StudyInstanceUID": wanted.study_uid,
        "SeriesInstanceUID": wanted.series_uid,
        "SOPInstanceUID": wanted.instance_uid,
    }
    return _query("IMAGE", keys)


def _query(level: str, keys: dict[str, str]) -> Dataset:
    query = Dataset()
    if not all(value.isascii() for value in keys.values()):
        query.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in {"QueryRetrieveLevel": level, **keys}.items():
        setattr(query, keyword, value)
    return query
