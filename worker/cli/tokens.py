"""`token issue`, `list` and `revoke`."""

import sys
from datetime import timedelta
from typing import Annotated

import typer
from sqlalchemy import select

from ai.core.errors import UserError
from worker.access import tokens
from worker.audit.formats import Format, render
from worker.audit.records import Record, Time
from worker.cli.audit_options import Form
from worker.cli.options import Config, open_database
from worker.core.enums import Rights
from worker.db.tables import MOST_NUMBER, Token

app = typer.Typer(help="Let people and programs into the console.", no_args_is_help=True)


class Listed(Record, frozen=True):
    number: int
    name: str
    role: str
    valid: bool
    issued_at: Time
    expires_at: Time
    revoked_at: Time | None


@app.command("issue")
def issue(
    name: Annotated[str, typer.Argument(help="Of its one holder, as the trail is to give it.")],
    role: Annotated[Rights, typer.Option(case_sensitive=False)] = Rights.READER,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Until it expires.")] = 90,
    config: Config = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    with open_database(config).begin() as session:
        token, secret = tokens.issue(session, name, role, timedelta(days=days))
    said = f"Token {token.id}, for {token.holder} as {role}, until {token.expires_at:%F}:"
    print(said, file=sys.stderr, flush=True)
    print(secret)


@app.command("list")
def list_all(form: Form = Format.TABLE, config: Config = None) -> None:
    """Every token that was issued."""
    with open_database(config).begin() as session:
        found = session.execute(select(Token, tokens.is_valid(session)).order_by(Token.id)).all()
    listed = (
        Listed(number=each.id, name=each.holder, valid=valid, **vars(each)) for each, valid in found
    )
    sys.stdout.writelines(render(Listed, listed, form))


@app.command("revoke")
def revoke(
    name: Annotated[str | None, typer.Argument(help="All of this holder's.")] = None,
    number: Annotated[
        int | None, typer.Option(min=1, max=MOST_NUMBER, help="One, as in `token list`.")
    ] = None,
    config: Config = None,
) -> None:
    """End tokens at once, with their sessions."""
    if (name is None) == (number is None):
        raise UserError("Give a holder's name, or --number.")
    with open_database(config).begin() as session:
        if not (revoked := tokens.revoke(session, name, number)):
            raise UserError("No valid token matches: see `octopacs token list`.")
    print(f"Revoked: {', '.join(f'token {each.id} of {each.holder}' for each in revoked)}.")
