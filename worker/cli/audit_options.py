"""Build a command from each audit query, with an option for each of its filters."""

import sys
from collections.abc import Callable
from datetime import date
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import typer
from pydantic import ValidationError

from ai.core.errors import UserError
from worker.audit.filters import Options
from worker.audit.formats import Format, render
from worker.audit.queries import AuditQuery
from worker.cli.options import Config, FormatOption, open_database
from worker.trail.actions import Action

T = TypeVar("T", bound=Options)

_ALIASES = {"outcome": ["--state"]}


def as_command(query: AuditQuery) -> Callable[..., None]:
    """Build the command that runs an audit query and prints its rows."""

    def command(form: Format, config: Path | None, **given: Any) -> None:
        filters = read_options(query.options, given)
        action = Action.VIEW if form == Format.TABLE else Action.EXPORT
        records = query.run_logged(open_database(config), filters, action)
        sys.stdout.writelines(render(query.record, records, form))

    command.__doc__ = query.ask.__doc__
    return with_options(query.options, command)


def with_options(options: type[Options], command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the signature from which Typer makes --format, --config and the filters.

    The command must take `form`, `config` and the filters as keyword arguments.
    """
    parameters = [
        Parameter("form", Parameter.KEYWORD_ONLY, default=Format.TABLE, annotation=FormatOption),
        *(_parameter(options, name) for name in options.model_fields),
        Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=Config),
    ]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def read_options(options: type[T], given: dict[str, Any]) -> T:
    """Validate the option values as filters, or raise a UserError that names the bad option."""
    try:
        return options(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{name}: ".replace("_", "-") for name in first["loc"][:1])
        message = first["msg"].removeprefix("Value error, ")
        initial = message[0].lower() if option else message[0].upper()
        raise UserError(f"{option}{initial}{message[1:]}.") from None


def _parameter(options: type[Options], name: str) -> Parameter:
    """Build the Typer option for one field of a filter model."""
    field, kind = options.model_fields[name], get_type_hints(options)[name]
    is_day = kind == date | None  # passed as text: the filter reads more formats than Typer
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        *_ALIASES.get(name, []),
        help=field.description,
        metavar="YYYY-MM-DD" if is_day else None,
        case_sensitive=False,
    )
    default = Parameter.empty if field.is_required() else field.default or None
    annotation = Annotated[str | None if is_day else kind, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
