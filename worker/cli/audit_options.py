"""Make a command of each question, with an option for each of its filters."""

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
from worker.cli.options import Config, open_database
from worker.trail.actions import Action

T = TypeVar("T", bound=Options)

Form = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="JSON holds every field.")
]
_ALSO_NAMED = {"outcome": ["--state"]}


def as_command(question: AuditQuery) -> Callable[..., None]:
    def command(form: Format, config: Path | None, **given: Any) -> None:
        filters = read_options(question.options, given)
        action = Action.VIEW if form == Format.TABLE else Action.EXPORT
        records = question.answer(open_database(config), filters, action)
        sys.stdout.writelines(render(question.record, records, form))

    command.__doc__ = question.ask.__doc__
    return with_options(question.options, command)


def with_options(options: type[Options], command: Callable[..., None]) -> Callable[..., None]:
    """For a command that takes `form`, `config` and the filters, as keywords."""
    parameters = [
        Parameter("form", Parameter.KEYWORD_ONLY, default=Format.TABLE, annotation=Form),
        *(_parameter(options, name) for name in options.model_fields),
        Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=Config),
    ]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def read_options(options: type[T], given: dict[str, Any]) -> T:
    try:
        return options(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        option = "".join(f"--{name}: ".replace("_", "-") for name in fault["loc"][:1])
        why = fault["msg"].removeprefix("Value error, ")
        raise UserError(
            f"{option}{why[0].lower() if option else why[0].upper()}{why[1:]}."
        ) from None


def _parameter(options: type[Options], name: str) -> Parameter:
    field, kind = options.model_fields[name], get_type_hints(options)[name]
    is_day = kind == date | None  # which the filter reads in more spellings than typer would
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        *_ALSO_NAMED.get(name, []),
        help=field.description,
        metavar="YYYY-MM-DD" if is_day else None,
        case_sensitive=False,
    )
    default = Parameter.empty if field.is_required() else field.default or None
    annotation = Annotated[str | None if is_day else kind, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
