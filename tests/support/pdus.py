"""Encode DIMSE requests as the PDUs that a peer sends, whatever their data sets hold."""

from struct import pack

from pydicom import uid

from dicom_io.network.commitment import PUSH_MODEL
from dicom_io.reading.files import encode_dataset
from dicom_io.writing.attributes import item

RELEASE = b"\x05\0\0\0\0\x04" + bytes(4)
COMMAND, LAST = 1, 2


def p_data(context_id, *fragments):
    """A P-DATA-TF PDU of (message control header, bytes) pairs."""
    values = b"".join(
        pack(">LBB", len(data) + 2, context_id, kind) + data for kind, data in fragments
    )
    return pack(">BxL", 4, len(values)) + values


def association_request():
    """An A-ASSOCIATE-RQ from DEVICE to OCTOPACS, with context 1 for Ophthalmic Tomography."""

    def part(kind, value):
        return pack(">BxH", kind, len(value)) + value

    context = b"\x01\0\0\0" + part(0x30, uid.OphthalmicTomographyImageStorage.encode())
    context += part(0x40, uid.JPEGBaseline8Bit.encode()) + part(0x40, b"1.2.840.10008.1.2.1")
    role = pack(">H", len(PUSH_MODEL)) + PUSH_MODEL.encode() + b"\0\x01"
    user = part(0x51, pack(">L", 16384)) + part(0x52, b"1.2") + part(0x54, role)
    body = pack(">H2x16s16s32x", 1, b"OCTOPACS".ljust(16), b"DEVICE".ljust(16))
    body += part(0x10, b"1.2.840.10008.3.1.1.1") + part(0x20, context) + part(0x50, user)
    return pack(">BxL", 1, len(body)) + body


def command(**attributes):
    return encode_dataset(item(MessageID=1, CommandDataSetType=1, **attributes), implicit_vr=True)


def store_command():
    opt = uid.OphthalmicTomographyImageStorage
    return command(
        CommandField=1, Priority=0, AffectedSOPClassUID=opt, AffectedSOPInstanceUID="1.2"
    )


def store_request(context_id, data_set, fragment=1 << 17):
    return _request(context_id, store_command(), data_set, fragment)


def action_request(context_id, data_set):
    uids = {"RequestedSOPClassUID": PUSH_MODEL, "RequestedSOPInstanceUID": f"{PUSH_MODEL}.1"}
    return _request(
        context_id, command(CommandField=0x130, ActionTypeID=1, **uids), data_set, 1 << 17
    )


def _request(context_id, command_set, data_set, fragment):
    pdus = [p_data(context_id, (COMMAND | LAST, command_set))]
    for at in range(0, len(data_set), fragment):
        kind = LAST * (at + fragment >= len(data_set))
        pdus.append(p_data(context_id, (kind, data_set[at : at + fragment])))
    return b"".join(pdus)
