"""Settings, from a TOML file and from OCTOPACS_* variables, which win."""

import os
import re
import tomllib
from enum import StrEnum
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsError
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ai.errors import UserError, first_fault
from ai.models.cards import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER

PREFIX = "OCTOPACS_"
DEFAULT_FILE = Path("octopacs.toml")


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


class Kind(StrEnum):
    """Of result objects. The inter-eye comparison is an SR."""

    SEG = "seg"
    SR = "sr"
    PDF = "pdf"
    SC = "sc"


USUAL_KINDS = (Kind.SEG, Kind.SR, Kind.PDF)
SOURCE, COMPARISON = "source", "comparison"
Kinds = tuple[Annotated[Kind, BeforeValidator(lambda kind: str(kind).strip().lower())], ...]


class _Section(BaseModel, extra="forbid", frozen=True):
    pass


class ListenerSettings(_Section, frozen=True):
    ae_title: AeTitle = "OCTOPACS"
    host: Host = "127.0.0.1"
    port: Port = 11112
    min_free_mb: int = Field(1024, ge=0)


class Sender(_Section, frozen=True):
    ae_title: AeTitle
    host: Host
    report_ms: bool = False


class Destination(_Section, frozen=True):
    name: str = Field(min_length=1, max_length=64)
    ae_title: AeTitle
    host: Host
    port: Port
    forward_source: bool = True
    objects: Kinds = USUAL_KINDS
    retry_days: PositiveFloat = Field(7, le=3650)

    def takes(self, kind: str) -> bool:
        if kind == SOURCE:
            return self.forward_source
        return (Kind.SR if kind == COMPARISON else kind) in self.objects


class WorkerSettings(_Section, frozen=True):
    concurrency: PositiveInt = 1
    time_limit_s: PositiveInt = 1800
    lease_s: PositiveFloat = Field(60, le=86400)


class ModelSettings(_Section, frozen=True):
    segmenter: Path = SHIPPED_SEGMENTER
    classifier: Path = SHIPPED_CLASSIFIER


class Settings(
    BaseSettings, env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid", frozen=True
):
    data_dir: Path = Path("~/.local/share/octopacs")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    listener: ListenerSettings = ListenerSettings()
    senders: list[Sender] = []
    destinations: list[Destination] = []
    worker: WorkerSettings = WorkerSettings()
    models: ModelSettings = ModelSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, value: SecretStr | None) -> SecretStr | None:
        try:
            url = value and make_url(value.get_secret_value())
        except (ArgumentError, ValueError):
            raise ValueError("it is not a URL") from None
        if url and url.drivername not in ("postgresql", "postgresql+psycopg", "sqlite"):
            raise ValueError("it must start with postgresql+psycopg:// or sqlite:///")
        if url and "@" in (url.host or ""):
            raise ValueError("write an @ in the password as %40")
        if url and url.drivername == "sqlite" and not Path(url.database or "").is_absolute():
            raise ValueError("a SQLite database needs an absolute path")
        return value

    @field_validator("broker_url")
    @classmethod
    def _known_broker(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not value.get_secret_value().startswith(("redis://", "rediss://")):
            raise ValueError("it must start with redis:// or rediss://")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.senders and not _is_loopback(self.listener.host):
            raise ValueError("a listener host other than loopback needs a [[senders]] entry")
        if len({each.name for each in self.destinations}) < len(self.destinations):
            raise ValueError("two destinations have the same name")
        return self

    @property
    def database(self) -> URL:
        if self.database_url:
            return make_url(self.database_url.get_secret_value())
        return URL.create("sqlite", database=str(self.data_dir / "octopacs.sqlite"))


def load_settings(path: Path | None) -> Settings:
    """Without a path, read octopacs.toml in the working folder if there is one."""
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    for name in os.environ:
        key = name.upper().removeprefix(PREFIX).split("__")[0].lower()
        if name.upper().startswith(PREFIX) and key not in (*Settings.model_fields, "config"):
            raise UserError(f"The variable {name} is not a known setting.")
    where = f"the settings ({path})" if path else "the settings"
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        # Checked here, since pydantic-settings would take a key such as _env_file as an order.
        if unknown := values.keys() - Settings.model_fields.keys():
            raise UserError(f"In {where}, '{min(unknown)}' is not a known key.")
        settings = Settings(**values)
    except OSError as error:
        raise UserError(f"Cannot read {where}: {error.strerror}.") from error
    except ValidationError as error:
        raise UserError(f"In {where}, {first_fault(error)}.") from None
    except SettingsError as error:
        raise UserError(f"An {PREFIX}* variable is not valid JSON: {error}.") from None
    except ValueError as error:
        raise UserError(f"Cannot read {where} as TOML in UTF-8: {error}.") from error
    return _anchored(settings, path.parent if path else Path())


def _anchored(settings: Settings, folder: Path) -> Settings:
    """Relative paths start at the settings file, so they mean the same from any working folder."""

    def absolute(path: Path) -> Path:
        try:
            return (folder / path.expanduser()).resolve()
        except RuntimeError:
            raise UserError(f"In the settings, the path {path} leads nowhere.") from None

    models = ModelSettings(**{name: absolute(path) for name, path in settings.models})
    return settings.model_copy(update={"data_dir": absolute(settings.data_dir), "models": models})


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
