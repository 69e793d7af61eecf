"""Validated types and helpers that several sections of the settings share."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from ai.core.errors import UserError
from worker.core.enums import RESULT_KINDS, ObjectKind


class Section(BaseModel, extra="forbid", frozen=True):
    """The base of a settings section: immutable, and an unknown key is an error."""


def _result_kind(value: object) -> object:
    if (name := str(value).strip().lower()) not in RESULT_KINDS:
        raise ValueError(f"it must be one of {', '.join(RESULT_KINDS)}")
    return name


ResultKind = Annotated[ObjectKind, BeforeValidator(_result_kind)]


def _ae_title(value: str) -> str:
    value = value.strip()
    if not (0 < len(value) <= 16 and value.isascii() and value.isprintable()) or "\\" in value:
        raise ValueError("an AE title is 1 to 16 ASCII characters, without a backslash")
    return value


def _host(value: str) -> str:
    if not re.fullmatch(
        r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}", value, re.ASCII
    ):
        raise ValueError("give a host name or an IP address, without a port")
    if re.fullmatch(r"[\d.]+", value):
        try:
            ip_address(value)  # the resolver would read 020 as octal, and reach another host
        except ValueError:
            raise ValueError("an IP address is four numbers, without leading zeros") from None
    return value


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
AnyCase = BeforeValidator(lambda word: str(word).strip().lower())
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_secret(path: Path) -> str:
    """Read a password or a token from a file of one line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    except OSError as error:
        raise UserError(f"Cannot read the secret in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"Cannot read the secret in {path}: save the file as UTF-8.") from None
    if len(lines) != 1:
        raise UserError(f"{path} must hold the secret alone, on one line.")
    return lines[0]
