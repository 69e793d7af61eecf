"""The declarative base class and the column types that the tables share."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ai.comparison.inter_eye import Verdict
from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from ai.core.eye_match import EyeMatch
from ai.core.findings import MsOutcome, Outcome, Quantity
from ai.core.volume import GeometrySignature
from worker.core.enums import (
    CorrectionKind,
    DeliveryState,
    IdentityDoubt,
    ObjectKind,
    RetrieveMethod,
    ReviewPolicy,
    Rights,
    Role,
    ScanState,
    Split,
    StepKind,
    StepState,
)


class UtcDateTime(TypeDecorator[datetime]):
    """A datetime stored and read as UTC, since SQLite drops an offset without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class EnumText(TypeDecorator[StrEnum]):
    """An enum's value in a plain text column, so that a new member needs no migration."""

    impl = Text
    cache_ok = True

    def __init__(self, enum: type[StrEnum]) -> None:
        super().__init__()
        self.enum = enum

    def process_result_value(self, value: str | None, dialect: Dialect) -> StrEnum | None:
        return None if value is None else self.enum(value)


class GeometryJson(TypeDecorator[GeometrySignature]):
    """A geometry signature, stored as JSON."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: GeometrySignature | None, dialect: Dialect) -> Any:
        return value and value.model_dump(mode="json", exclude_none=True)

    def process_result_value(self, value: Any, dialect: Dialect) -> GeometrySignature | None:
        return None if value is None else GeometrySignature.model_validate(value)


_ENUMS = (
    ReviewPolicy, Split,
    CorrectionKind, DeliveryState, Eye, EyeMatch, IdentityDoubt, MsOutcome, ObjectKind, Outcome,
    Quantity, ReasonCode, RetrieveMethod, Rights, Role, ScanState, StepKind, StepState, Verdict,
)  # fmt: skip


class Table(DeclarativeBase):
    """The base of every table: an integer `id`, constraint names and column types."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[type, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        datetime: UtcDateTime,
        GeometrySignature: GeometryJson,
        **{each: EnumText(each) for each in _ENUMS},
    }
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
