"""The `token` commands: `issue`, `list` and `revoke`."""

import sys
from datetime import timedelta
from typing import Annotated

import typer
from sqlalchemy import select

from ai.core.errors import UserError
from worker.access import tokens
from worker.audit.formats import Format, render
from worker.audit.records import Record, Time
from worker.cli.audit_options import FormatOption
from worker.cli.options import Config, open_database
from worker.core.enums import Rights
from worker.db.tables import MAX_ID, Token

app = typer.Typer(help="Manage access tokens for the console and API.", no_args_is_help=True)


class TokenRow(Record, frozen=True):
    number: int
    name: str
    role: str
    valid: bool
    issued_at: Time
    expires_at: Time
    revoked_at: Time | None


@app.command("issue")
def issue(
    name: Annotated[str, typer.Argument(help="The token's holder, as named in the audit trail.")],
    role: Annotated[
        Rights, typer.Option(case_sensitive=False, help="Access level that the token grants.")
    ] = Rights.READER,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Days until the token expires.")] = 90,
    config: Config = None,
) -> None:
    """Create an access token and print it. It cannot be shown again.

    A reader can view and export every patient's results.

    An administrator can also retry, resend, withdraw, and read the trail and the research table.
    """
    with open_database(config).begin() as session:
        token, secret = tokens.issue(session, name, role, timedelta(days=days))
    summary = f"Token {token.id}, for {token.holder} as {role}, until {token.expires_at:%F}:"
    print(summary, file=sys.stderr, flush=True)
    print(secret)


@app.command("list")
def list_all(form: FormatOption = Format.TABLE, config: Config = None) -> None:
    """List every token that was issued, including expired and revoked ones."""
    with open_database(config).begin() as session:
        found = session.execute(select(Token, tokens.is_valid(session)).order_by(Token.id)).all()
    rows = (TokenRow(number=t.id, name=t.holder, valid=valid, **vars(t)) for t, valid in found)
    sys.stdout.writelines(render(TokenRow, rows, form))


@app.command("revoke")
def revoke(
    name: Annotated[str | None, typer.Argument(help="Holder whose tokens are all revoked.")] = None,
    number: Annotated[
        int | None, typer.Option(min=1, max=MAX_ID, help="Token to revoke, from `token list`.")
    ] = None,
    config: Config = None,
) -> None:
    """Revoke a holder's tokens, or one token by number, and end their console sessions at once."""
    if (name is None) == (number is None):
        raise UserError("Give either a holder's name or --number.")
    with open_database(config).begin() as session:
        if not (revoked := tokens.revoke(session, name, number)):
            raise UserError("No valid token matches: see `octopacs token list`.")
    print(f"Revoked: {', '.join(f'token {each.id} of {each.holder}' for each in revoked)}.")
