"""The settings model: its sections, and the checks that span them. See docs/settings.md."""

import ssl
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import quote, urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.inference.runtime import Runtime
from dicom_io.network.tls import Credentials
from worker.core.enums import Paper
from worker.settings.console import ConsoleSettings
from worker.settings.peers import AnyDestination, Destination, DicomDestination, Node, Sender
from worker.settings.routes import Route
from worker.settings.values import AeTitle, AnyCase, Host, Port, Section, is_loopback, read_secret

if TYPE_CHECKING:  # the commands that work on files load the settings, and no database
    from sqlalchemy import URL

PREFIX = "OCTOPACS_"


class ListenerSettings(Section, frozen=True):
    """`[listener]`: the AE title and addresses of the C-STORE SCP, and the disk that it needs."""

    ae_title: AeTitle = "OCTOPACS"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls_port: Port = 2762
    min_free_mb: int = Field(1024, ge=0)

    @property
    def low_mb(self) -> int:
        """The free disk space below which the alarm is raised and back-fills pause."""
        return 2 * self.min_free_mb


class TlsSettings(Section, frozen=True):
    """`[tls]`: our certificate and key, and the certificates that we trust."""

    certificate: Path | None = None
    key: Path | None = None
    key_password_file: Path | None = None
    trusted: Path | None = None

    def credentials(self) -> Credentials:
        password = read_secret(self.key_password_file) if self.key_password_file else ""
        return Credentials(self.certificate, self.key, self.trusted, password)


class ReviewSettings(Section, frozen=True):
    """`[review]`: the organisation that a signed SR names, and how long a held result may wait."""

    organization: str = Field("", max_length=64)
    max_wait_hours: PositiveFloat = Field(24, le=24 * 366)


class ReportSettings(Section, frozen=True):
    """`[reports]`: the PDF's paper size."""

    paper: Annotated[Paper, BeforeValidator(lambda name: str(name).capitalize())] = Paper.A4


class WorkerSettings(Section, frozen=True):
    """`[worker]`: how many scans are analysed at once, and the time limit and lease of each."""

    concurrency: PositiveInt = 1
    time_limit_s: PositiveInt = 1800
    lease_s: PositiveFloat = Field(60, le=86400)

    @property
    def lease(self) -> timedelta:
        return timedelta(seconds=self.lease_s)


class RetentionSettings(Section, frozen=True):
    """`[retention]`: when the files of finished studies are deleted. By default, never."""

    keep_days: PositiveFloat | None = Field(None, le=36500)
    max_disk_percent: float | None = Field(None, ge=1, lt=100)


class ModelSettings(Section, frozen=True):
    """`[models]`: the model folders, and the runtime that runs the network."""

    segmenter: Path = SHIPPED_SEGMENTER
    classifier: Path = SHIPPED_CLASSIFIER
    reference: Path | None = None
    runtime: Annotated[Runtime, AnyCase] | None = None

    @field_validator("runtime", mode="before")
    @classmethod
    def _is_not_int8(cls, value: object) -> object:
        if str(value).lower().split() == ["cpu", "int8"]:
            raise ValueError(
                "'cpu int8' was removed. Delete the key for the fastest runtime, or set it to "
                "'cpu float32' to stay off the GPU"
            )
        return value


class Settings(
    BaseSettings, env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid", frozen=True
):
    """All settings, from the file and from OCTOPACS_* variables."""

    data_dir: Path = Path("~/.local/share/octopacs")
    database_url: SecretStr | None = None
    database_password_file: Path | None = None
    broker_url: SecretStr | None = None
    broker_password_file: Path | None = None
    listener: ListenerSettings = ListenerSettings()
    console: ConsoleSettings = ConsoleSettings()
    tls: TlsSettings = TlsSettings()
    senders: list[Sender] = []
    destinations: list[AnyDestination] = []
    routes: list[Route] = []
    worker: WorkerSettings = WorkerSettings()
    review: ReviewSettings = ReviewSettings()
    reports: ReportSettings = ReportSettings()
    retention: RetentionSettings = RetentionSettings()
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
        """Let environment variables override the file's values, and read no other source."""
        return env_settings, init_settings

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, value: SecretStr | None) -> SecretStr | None:
        if not value:
            return value
        from sqlalchemy import make_url
        from sqlalchemy.exc import ArgumentError

        try:
            url = make_url(value.get_secret_value())
        except (ArgumentError, ValueError):
            raise ValueError("it is not a URL") from None
        if url.drivername not in ("postgresql", "postgresql+psycopg", "sqlite"):
            raise ValueError("it must start with postgresql+psycopg:// or sqlite:///")
        if "@" in (url.host or ""):
            raise ValueError("write an @ in the password as %40")
        if url.drivername == "sqlite" and not Path(url.database or "").is_absolute():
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
        if not self.senders and not is_loopback(self.listener.host):
            raise ValueError("a listener host other than loopback needs a [[senders]] entry")
        if len({each.name for each in self.destinations}) < len(self.destinations):
            raise ValueError("two destinations have the same name: rename one")
        for name in ("database", "broker"):
            if getattr(self, f"{name}_password_file") and not getattr(self, f"{name}_url"):
                raise ValueError(f"{name}_password_file needs {name}_url")
        return self

    @model_validator(mode="after")
    def _tls_is_complete(self) -> Self:
        if any(each.tls for each in self.nodes):
            if not (self.tls.certificate and self.tls.trusted):
                raise ValueError("tls = true needs both tls.certificate and tls.trusted")
            if self.listener.port == self.listener.tls_port:
                raise ValueError("the listener's port and tls_port must differ")
        return self

    @model_validator(mode="after")
    def _route_peers_exist(self) -> Self:
        names, titles = {e.name for e in self.destinations}, {e.ae_title for e in self.nodes}
        for route in self.routes:
            if unknown := set(route.destinations or ()) - names:
                raise ValueError(f"route {route.name!r} names unknown destination {min(unknown)!r}")
            if self.senders and (unknown := set(route.senders) - titles):
                raise ValueError(f"route {route.name!r} names unknown sender {min(unknown)!r}")
        return self

    @property
    def database(self) -> "URL":
        """The database URL with its password. The default is a SQLite file in data_dir."""
        from sqlalchemy import URL, make_url

        if not self.database_url:
            return URL.create("sqlite", database=str(self.data_dir / "octopacs.sqlite"))
        url, file = make_url(self.database_url.get_secret_value()), self.database_password_file
        return url.set(password=read_secret(file)) if file else url

    @property
    def broker(self) -> str | None:
        """The Redis URL with its password. None means the embedded broker."""
        url = self.broker_url and self.broker_url.get_secret_value()
        if not (url and self.broker_password_file):
            return url or None
        parts, password = urlsplit(url), quote(read_secret(self.broker_password_file), safe="")
        address = parts.netloc.rpartition("@")[2]
        return parts._replace(netloc=f"{parts.username or ''}:{password}@{address}").geturl()

    @property
    def dicom_destinations(self) -> list[DicomDestination]:
        return [each for each in self.destinations if isinstance(each, DicomDestination)]

    @property
    def nodes(self) -> list[Node]:
        """Every DICOM peer: the senders, then the destinations that take C-STORE."""
        return [*self.senders, *self.dicom_destinations]

    def destination(self, name: str) -> Destination:
        """Return the destination with this name, or raise `UserError`."""
        if found := next((each for each in self.destinations if each.name == name), None):
            return found
        names = ", ".join(each.name for each in self.destinations) or "none"
        raise UserError(f"The settings have no destination {name!r}. They have: {names}.")

    def ports(self) -> dict[int, ssl.SSLContext | None]:
        """Map each port that the listener opens to its TLS context, or to None for plain TCP. A
        port is opened only if some peer may use it.
        """
        ports: dict[int, ssl.SSLContext | None] = {}
        if not self.senders or not all(each.tls for each in self.nodes):
            ports[self.listener.port] = None
        if any(each.tls for each in self.nodes):
            ports[self.listener.tls_port] = self.tls.credentials().as_server()
        return ports
