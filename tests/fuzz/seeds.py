"""Small valid inputs of each kind, from which the fuzzer starts."""

from copy import deepcopy

from pydicom import uid
from pydicom.encaps import encapsulate

from dicom_io.reading.files import encode_dataset
from dicom_io.writing.attributes import item
from dicom_io.writing.tomogram import build_tomogram
from tests.fuzz.inputs import Flag, Target, encoded, join
from tests.support import builders
from tests.support.data_sets import write_vol
from tests.support.encoding import SEQUENCE_END, UNDEFINED, as_file, head, sequence
from tests.support.pdus import RELEASE, action_request, association_request, store_request

SCAN_UID, NEIGHBOR_UID = "1.2", "1.3"


def scan(**attributes):
    """A raster of three tiny B-scans, with the same UIDs each time."""
    made = build_tomogram(builders.noise_volume(shape=(3, 4, 8)))
    for number, element in enumerate(each for each in made.iterall() if each.VR == "UI"):
        element.value = element.value if "Class" in element.keyword else f"1.4.{number}"
    made.update({"SOPInstanceUID": SCAN_UID} | attributes)
    return made


def scan_and_localizer(degrees=0):
    located = builders.on_localizer(scan(), degrees)
    photo = builders.with_localizer(located, SOPInstanceUID=NEIGHBOR_UID)
    photo.update(item(Rows=2, Columns=2, NumberOfFrames=1, PixelData=bytes(4)))
    del photo.PerFrameFunctionalGroupsSequence
    return located, photo


def _scans():
    yield scan()
    yield scan_and_localizer()[0]
    yield builders.without_patient_geometry(scan_and_localizer(90)[0])
    numbered = scan(PatientName="Müller^Anna", AcquisitionDateTime="20260105101500")
    builders.measures(numbered).SpacingBetweenSlices = 0.25
    for frame in numbered.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence
    yield numbered
    signed = scan(Manufacturer="Carl Zeiss Meditec", LossyImageCompression="01")
    signed.set_pixel_data(signed.pixel_array.astype("i2"), "MONOCHROME1", 12)
    yield signed


def _encapsulated():
    zeiss = scan(Manufacturer="Carl Zeiss Meditec")
    del zeiss.PixelData
    private = head(0x70010010, 4, "LO") + b"ACME"
    private += sequence(0x70011001, [head(0x00080100, 2) + b"AB"], "UN", undefined=True)
    fragments = encapsulate([b"\xff\x4f\xff\x51"] * 3) + head(SEQUENCE_END, 0)
    return encode_dataset(zeiss) + private + head(0x7FE00010, UNDEFINED, "OB") + fragments


def _messages():
    listed = item(ReferencedSOPClassUID="1.2", ReferencedSOPInstanceUID="1.3")
    failed = item(ReferencedSOPClassUID="1.2", ReferencedSOPInstanceUID="1.4", FailureReason=0x0112)
    yield item(TransactionUID="1.5", ReferencedSOPSequence=[listed], FailedSOPSequence=[failed])
    yield item(StudyInstanceUID="1.2", StudyDate="20260105", PatientID="1")


def _conversations():
    """A C-STORE in several PDUs, and a request for commitment; each is followed by a release."""
    data_set, action = encode_dataset(scan()), encode_dataset(next(_messages()))
    yield store_request(1, data_set, fragment=400) + RELEASE
    yield action_request(3, action) + RELEASE


def _vol(folder):
    write_vol(
        path := folder / "seed.vol",
        builders.noise_volume(shape=(2, 4, 4)).bscans,
        0.004,
        0.05,
        patient=b"1",
    )
    return path.read_bytes()


def seeds(folder):
    """Return the seeds. One is made as a file in `folder`."""
    made = [join(Target.SCAN, 0, encode_dataset(each)) for each in _scans()]
    located, photo = scan_and_localizer()
    made += [join(Target.SCAN, flags, encode_dataset(located)) for flags in Flag]
    made.append(join(Target.SCAN, Flag.JPEG_2000, _encapsulated()))
    repeat = deepcopy(located)
    repeat.SOPInstanceUID = NEIGHBOR_UID
    made += [join(Target.NEIGHBOR, 0, encode_dataset(each)) for each in (photo, repeat)]
    for flags in (Flag.UNDEFINED, Flag.IMPLICIT, Flag.IMPLICIT | Flag.UNDEFINED, Flag.DEFLATED):
        made.append(join(Target.FILE, 0, as_file(*encoded(flags, encode_dataset(located)))))
    made.append(join(Target.FILE, 0, as_file(_encapsulated(), uid.JPEG2000Lossless)))
    made.append(join(Target.FILE, 0, encode_dataset(located, implicit_vr=True)))
    made += [join(Target.MESSAGE, 0, encode_dataset(each)) for each in _messages()]
    made += [join(Target.CONNECTION, 0, each) for each in _conversations()]
    stored = store_request(1, encode_dataset(scan()))
    made.append(join(Target.HANDSHAKE, 0, association_request() + stored + RELEASE))
    made.append(join(Target.SCAN, Flag.DEFLATED | Flag.ON_DISK, encode_dataset(located)))
    return [*made, join(Target.VOL, 0, _vol(folder))]
