"""Settings of peers: the senders that may call us, and the destinations that we send to."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, PositiveFloat, field_validator, model_validator

from worker.core.enums import (
    DEFAULT_KINDS,
    REPORT_KINDS,
    RESULT_KINDS,
    WITHDRAWAL_KINDS,
    ObjectKind,
)
from worker.settings.values import (
    AeTitle,
    Host,
    OneOrMore,
    Port,
    ResultKind,
    Section,
    is_loopback,
)


class Node(Section, frozen=True):
    """A DICOM peer's AE title, host and TLS options."""

    ae_title: AeTitle
    host: Host
    tls: bool = False
    tls_name: Host | None = None

    @model_validator(mode="after")
    def _tls_name_has_tls(self) -> Self:
        if self.tls_name and not self.tls:
            raise ValueError("tls_name needs tls = true")
        return self


class Sender(Node, frozen=True):
    """`[[senders]]`: a device or an archive that may send to the listener."""

    port: Port | None = None  # where it listens for storage commitment reports
    report_ms: bool = False
    is_archive: bool = False


def listed_as(kind: ObjectKind) -> ObjectKind:
    """Return the entry of a destination's `objects` that selects this kind of result."""
    return ObjectKind.SR if kind == ObjectKind.COMPARISON else kind


class Destination(Section, frozen=True):
    """`[[destinations]]`: the keys that DICOM and DICOMweb destinations share."""

    name: str = Field(min_length=1, max_length=64)
    forward_source: bool = True
    objects: Annotated[tuple[ResultKind, ...], OneOrMore] = DEFAULT_KINDS
    shadow: bool = False
    retry_days: PositiveFloat = Field(7, le=3650)

    def receives(self, kind: ObjectKind) -> bool:
        """Whether objects of this kind are sent to this destination."""
        if kind == ObjectKind.SOURCE:
            return self.forward_source
        if kind in WITHDRAWAL_KINDS:  # sent only for objects that it was sent before
            return True
        return not self.shadow and listed_as(kind) in self.objects

    @property
    def commits(self) -> bool:
        """Whether a delivery is complete only after storage commitment."""
        return False


class DicomDestination(Destination, Node, frozen=True):
    """A destination that is sent objects by C-STORE."""

    port: Port
    commitment: bool = False

    @property
    def commits(self) -> bool:
        return self.commitment


class WebDestination(Destination, frozen=True):
    """A destination that is sent objects by DICOMweb STOW-RS."""

    url: str
    username: str | None = None
    password_file: Path | None = None
    token_file: Path | None = None

    @field_validator("url")
    @classmethod
    def _is_base_url(cls, value: str) -> str:
        url = urlsplit(value.strip())
        if "@" in value or url.query or url.fragment:
            raise ValueError("it may hold no password or query: use password_file or token_file")
        try:
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:  # not passed on, since its text quotes the URL
            is_valid = False
        if not is_valid:
            raise ValueError("it must be like https://pacs.example/dicom-web")
        return url.geturl().rstrip("/").removesuffix("/studies")

    @model_validator(mode="after")
    def _credentials_are_safe(self) -> Self:
        if bool(self.username) != bool(self.password_file) or (self.username and self.token_file):
            raise ValueError("give a username with a password_file, or else a token_file")
        url = urlsplit(self.url)
        is_cleartext = url.scheme == "http" and not is_loopback(url.hostname or "")
        if is_cleartext and (self.username or self.token_file):
            raise ValueError("a password or a token needs an https:// url")
        return self


def _parse_destination(value: object) -> Destination:
    is_web = isinstance(value, WebDestination) or (isinstance(value, dict) and "url" in value)
    return (WebDestination if is_web else DicomDestination).model_validate(value)


AnyDestination = Annotated[Destination, PlainValidator(_parse_destination)]


def objects_setting(to: Destination, refused: Collection[ObjectKind]) -> str:
    """Return the destination's `objects` line without the refused kinds. If that leaves it no
    report, add one that was not refused.
    """
    kept = {each for each in to.objects if each not in refused}
    if kept.isdisjoint(REPORT_KINDS):
        kept.update([each for each in REPORT_KINDS if each not in refused][:1])
    return f"objects = {json.dumps([each for each in RESULT_KINDS if each in kept])}"
