"""The `token` commands: `issue`, `list` and `revoke`."""

import sys
from datetime import timedelta
from typing import Annotated

import typer

from ai.core.errors import UserError
from worker.audit.formats import Format, render
from worker.cli.options import Config, FormatOption, open_database
from worker.core.enums import Rights
from worker.core.row_ids import MAX_ID

app = typer.Typer(help="Manage access tokens for the console and API.", no_args_is_help=True)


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
    from worker.access import tokens

    with open_database(config).begin() as session:
        token, secret = tokens.issue(session, name, role, timedelta(days=days))
    summary = f"Token {token.id}, for {token.holder} as {role}, until {token.expires_at:%F}:"
    print(summary, file=sys.stderr, flush=True)
    print(secret)


@app.command("list")
def list_all(form: FormatOption = Format.TABLE, config: Config = None) -> None:
    """List every token that was issued, including expired and revoked ones."""
    from worker.audit.tokens import TokenRow, list_tokens

    sys.stdout.writelines(render(TokenRow, list_tokens(open_database(config)), form))


@app.command("revoke")
def revoke(
    name: Annotated[str | None, typer.Argument(help="Holder whose tokens are all revoked.")] = None,
    number: Annotated[
        int | None, typer.Option(min=1, max=MAX_ID, help="Token to revoke, from `token list`.")
    ] = None,
    config: Config = None,
) -> None:
    """Revoke a holder's tokens, or one token by number, and end their console sessions at once."""
    from worker.access import tokens

    if (name is None) == (number is None):
        raise UserError("Give either a holder's name or --number.")
    with open_database(config).begin() as session:
        if not (revoked := tokens.revoke(session, name, number)):
            raise UserError("No valid token matches: see `octopacs token list`.")
    print(f"Revoked: {', '.join(f'token {each.id} of {each.holder}' for each in revoked)}.")
