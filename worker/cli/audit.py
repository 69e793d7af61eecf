"""The `audit` commands: one for each audit query, and `rerun`, `verify` and `head`."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ai.core.errors import UserError
from worker.audit.formats import Format, render
from worker.cli.lazy import Loaders, lazy_group
from worker.cli.options import Config, open_database, open_service


def _list_commands() -> Loaders:
    from worker.audit.filters import ResultFilters
    from worker.audit.queries import AUDIT_QUERIES
    from worker.cli.audit_options import as_command, with_options

    return {each.name: partial(as_command, each) for each in AUDIT_QUERIES} | {
        "rerun": partial(with_options, ResultFilters, rerun),
        "verify": lambda: verify,
        "head": lambda: head,
    }


app = typer.Typer(
    cls=lazy_group(_list_commands),
    help="Query scans, results and the audit trail.",
    no_args_is_help=True,
)


def rerun(form: Format, config: Path | None, **given: Any) -> None:
    """Recompute stored results from their input, and report whether they agree.

    Needs at least one filter. No result is stored or sent. Exits with 1 unless all agree.
    """
    from worker.admin.rerunning import RerunRow, rerun_all
    from worker.audit.filters import ResultFilters
    from worker.cli.audit_options import read_options

    filters, agreeing = read_options(ResultFilters, given), Counter[bool]()
    if not filters.on_results():
        raise UserError("Name the results: with --scan, --patient or any other filter.")

    def counted(found: Iterator[RerunRow]) -> Iterator[RerunRow]:
        for each in found:
            agreeing[each.agrees] += 1
            yield each

    sys.stdout.writelines(
        render(RerunRow, counted(rerun_all(*open_service(config), filters)), form)
    )
    if not agreeing:
        raise UserError("No result matches: see `octopacs audit provenance`.")
    raise typer.Exit(bool(agreeing[False]))


def verify(
    saved: Annotated[
        list[str] | None, typer.Option("--head", help="A saved `audit head` to check. Repeatable.")
    ] = None,
    config: Config = None,
) -> None:
    """Check the audit trail's hash chain for altered or removed events.

    Exits with 1 if there are any.
    """
    from worker.trail import verifying
    from worker.trail.chain import Head

    heads = [Head.parse(each) for each in saved or []]
    found = verifying.verify(open_database(config), heads)
    if found.faults:
        print(*found.faults, sep="\n")
        raise typer.Exit(1)
    print(f"The trail is intact. Events: {found.head.number}. Its head is {found.head}")
    if not heads:
        print("To detect events cut off the end too, give --head with a head saved elsewhere.")


def head(config: Config = None) -> None:
    """Print the audit trail's head: its last event's number and hash.

    Save it where this machine cannot change it, and give it to `audit verify --head` later.
    """
    from worker.trail.chain import read_head

    with open_database(config).begin() as session:
        print(read_head(session))
