"""Store an object by DICOMweb's STOW-RS, streamed from its file."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import httpx
from pydicom import Dataset
from pydicom.filereader import read_file_meta_info

from dicom_io.network.association import CONNECT_S, TIMEOUT_S
from dicom_io.network.callers import SUCCESS
from dicom_io.network.errors import NoAnswerError, RejectedError, SendError, UnreachableError
from dicom_io.network.tls import cause

_JSON = "application/dicom+json"
_CHUNK = _MAX_RESPONSE = 1 << 20
_UNAVAILABLE = (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS)


@dataclass(frozen=True)
class WebPeer:
    """A DICOMweb server that we send to. `headers` carries any authorization."""

    url: str  # the root, without /studies
    tls: ssl.SSLContext
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.url


def stow(peer: WebPeer, path: Path) -> int:
    """Send a file by STOW-RS, and return the Success or Warning status, or raise SendError.

    Only a response that lists the object counts, since a login page or a proxy may return 200 too.
    """
    instance_uid, boundary = read_file_meta_info(path).MediaStorageSOPInstanceUID, uuid4().hex
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    tail = f"\r\n--{boundary}--\r\n".encode()

    def body() -> Iterator[bytes]:
        yield head
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk
        yield tail

    headers = {
        "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        "Content-Length": str(len(head) + path.stat().st_size + len(tail)),
    }
    with _request(peer, "POST", "studies", headers, body()) as response:
        result = _parse_body(response)
    for failed in result.get("FailedSOPSequence") or []:
        status = failed.get("FailureReason")
        detail = f"status 0x{status:04X}" if status else f"HTTP {response.status_code}"
        raise SendError(f"{peer} refused the object with {detail}.", status)
    for stored in result.get("ReferencedSOPSequence") or []:
        if response.is_success and stored.get("ReferencedSOPInstanceUID") == instance_uid:
            return int(stored.get("WarningReason") or SUCCESS)
    error = SendError if response.is_client_error else NoAnswerError
    raise error(f"{peer} answered HTTP {response.status_code}, and did not confirm the object.")


def probe(peer: WebPeer) -> None:
    """Raise SendError unless the server responds as DICOMweb.

    STOW-RS has no echo, so this sends a QIDO-RS search for a study that does not exist.
    """
    with _request(peer, "GET", "studies?StudyInstanceUID=2.25.0", {}) as response:
        only_stores = response.status_code == httpx.codes.METHOD_NOT_ALLOWED
        is_html = "html" in response.headers.get("Content-Type", "")
        if not only_stores and (is_html or not response.is_success):
            raise SendError(f"{peer} answered HTTP {response.status_code}, but not as DICOMweb.")


@contextmanager
def _request(
    peer: WebPeer,
    method: str,
    path: str,
    headers: dict[str, str],
    body: Iterator[bytes] | None = None,
) -> Iterator[httpx.Response]:
    """Make an HTTP request, and turn its failures into SendError.

    Redirects and proxy variables are ignored, so that patient data goes only where the settings
    say.
    """
    timeout, url = httpx.Timeout(TIMEOUT_S, connect=CONNECT_S), f"{peer.url}/{path}"
    headers = {"Accept": _JSON, **peer.headers, **headers}
    try:
        with (
            httpx.Client(verify=peer.tls, trust_env=False, timeout=timeout) as client,
            client.stream(method, url, headers=headers, content=body) as response,
        ):
            _check_available(peer, response)
            yield response
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise UnreachableError(
            f"{peer} cannot be reached ({_cause(error)}): check that it is running, its url, and "
            "its certificate."
        ) from None
    except httpx.HTTPError:
        raise NoAnswerError(f"{peer} broke off or fell silent before it answered.") from None


def _check_available(peer: WebPeer, response: httpx.Response) -> None:
    """Raise for an HTTP status that every other request would get too."""
    prefix = f"{peer} answered HTTP {response.status_code}"
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        raise RejectedError(f"{prefix}: check the password or the token.")
    if response.is_redirect or response.status_code == httpx.codes.NOT_FOUND:
        raise RejectedError(f"{prefix}: check the url, which ends before /studies.")
    if response.status_code in _UNAVAILABLE:
        raise UnreachableError(f"{prefix}: it is down or busy.")


def _parse_body(response: httpx.Response) -> Dataset:
    try:
        return Dataset.from_json(next(response.iter_bytes(_MAX_RESPONSE), b""))
    except (ValueError, TypeError, KeyError, AttributeError):
        return Dataset()


def _cause(error: BaseException) -> str:
    """Describe the socket or TLS error that lies behind an httpx error."""
    while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return cause(error) if isinstance(error, OSError) else "no answer"
