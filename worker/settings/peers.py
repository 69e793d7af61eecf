"""Who may send to us, and where objects go."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, PositiveFloat, field_validator, model_validator

from worker.core.enums import USUAL_KINDS, ObjectKind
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
    ae_title: AeTitle
    host: Host
    tls: bool = False
    tls_name: Host | None = None

    @model_validator(mode="after")
    def _means_tls(self) -> Self:
        if self.tls_name and not self.tls:
            raise ValueError("tls_name needs tls = true beside it")
        return self


class Sender(Node, frozen=True):
    port: Port | None = None  # where it takes reports on storage commitment
    report_ms: bool = False
    is_archive: bool = False


class Destination(Section, frozen=True):
    name: str = Field(min_length=1, max_length=64)
    forward_source: bool = True
    objects: Annotated[tuple[ResultKind, ...], OneOrMore] = USUAL_KINDS
    shadow: bool = False
    retry_days: PositiveFloat = Field(7, le=3650)

    def takes(self, kind: str) -> bool:
        if kind == ObjectKind.SOURCE:
            return self.forward_source
        if kind == ObjectKind.REJECTION:  # only ever of what it was sent
            return True
        return (
            not self.shadow
            and (ObjectKind.SR if kind == ObjectKind.COMPARISON else kind) in self.objects
        )

    @property
    def commits(self) -> bool:
        return False


class DicomDestination(Destination, Node, frozen=True):
    port: Port
    commitment: bool = False

    @property
    def commits(self) -> bool:
        return self.commitment


class WebDestination(Destination, frozen=True):
    url: str
    username: str | None = None
    password_file: Path | None = None
    token_file: Path | None = None

    @field_validator("url")
    @classmethod
    def _is_a_root(cls, value: str) -> str:
        url = urlsplit(value.strip())
        if "@" in value or url.query or url.fragment:
            raise ValueError("it may hold no password or query: use password_file or token_file")
        try:
            is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:  # whose text quotes the value
            is_whole = False
        if not is_whole:
            raise ValueError("it must be like https://pacs.example/dicom-web")
        return url.geturl().rstrip("/").removesuffix("/studies")

    @model_validator(mode="after")
    def _keeps_its_secret(self) -> Self:
        if bool(self.username) != bool(self.password_file) or (self.username and self.token_file):
            raise ValueError("give a username with a password_file, or else a token_file")
        url = urlsplit(self.url)
        is_open = url.scheme == "http" and not is_loopback(url.hostname or "")
        if is_open and (self.username or self.token_file):
            raise ValueError("a password or a token needs an https:// url")
        return self


def _destination(value: object) -> Destination:
    is_web = isinstance(value, WebDestination) or (isinstance(value, dict) and "url" in value)
    return (WebDestination if is_web else DicomDestination).model_validate(value)


AnyDestination = Annotated[Destination, PlainValidator(_destination)]
