"""`audit`: each question, and `rerun`, `verify` and `head`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from ai.core.errors import UserError
from worker.audit.formats import Format, render
from worker.audit.queries import AUDIT_QUERIES
from worker.audit.results import ResultFilters
from worker.cli.audit_options import as_command, read_options, with_options
from worker.cli.options import Config, open_database, open_service
from worker.trail import verifying
from worker.trail.chain import Head, read_head

app = typer.Typer(help="Ask the database what happened.", no_args_is_help=True)
for question in AUDIT_QUERIES:
    app.command(question.name)(as_command(question))


def rerun(form: Format, config: Path | None, **given: Any) -> None:
    """Compute results again, and say whether they agree. It exits with 1 unless all do."""
    from worker.admin.rerunning import Rerun, rerun_all

    filters, agreeing = read_options(ResultFilters, given), Counter[bool]()
    if not filters.on_results():
        raise UserError("Name the results: with --scan, --patient or any other filter.")

    def counted(found: Iterator[Rerun]) -> Iterator[Rerun]:
        for each in found:
            agreeing[each.agrees] += 1
            yield each

    sys.stdout.writelines(render(Rerun, counted(rerun_all(*open_service(config), filters)), form))
    if not agreeing:
        raise UserError("No result matches: see `octopacs audit provenance`.")
    raise typer.Exit(bool(agreeing[False]))


app.command("rerun")(with_options(ResultFilters, rerun))


@app.command("verify")
def verify(
    kept: Annotated[
        list[str] | None, typer.Option("--head", help="As `audit head` once printed. May repeat.")
    ] = None,
    config: Config = None,
) -> None:
    """Find events of the trail that were altered or removed. It exits with 1 if there is one."""
    heads = [Head.parse(each) for each in kept or []]
    found = verifying.verify(open_database(config), heads)
    if found.faults:
        print(*found.faults, sep="\n")
        raise typer.Exit(1)
    print(f"The trail is intact. Events: {found.head.number}. Its head is {found.head}")
    if not heads:
        print("Only --head, with one that was kept elsewhere, shows that no end was cut off.")


@app.command("head")
def head(config: Config = None) -> None:
    """Print the trail's last number and hash, to be kept where this machine cannot change it."""
    with open_database(config).begin() as session:
        print(read_head(session))
