"""The `octopacs` command."""

import sys

import typer
from sqlalchemy.exc import DBAPIError

from ai.errors import UserError
from worker.cli import (
    audit,
    backfill,
    classifier,
    corrections,
    files,
    history,
    segmenter,
    service,
    storage,
    tokens,
)
from worker.cli.options import remember_config
from worker.logs import set_up_logging

app = typer.Typer(
    help="Macular OCT in by DICOM; layers, fluid and reports out to the PACS. For research use.",
    callback=remember_config,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    service.demo,
    service.init,
    service.doctor,
    service.serve,
    service.status,
    corrections.retry,
    corrections.resend,
    corrections.reprocess,
    corrections.withdraw,
    corrections.cancel,
    corrections.erase,
    storage.backup,
    storage.restore,
    storage.verify,
    history.optic_neuritis,
    files.analyze,
    files.segment,
    segmenter.train,
    segmenter.evaluate,
):
    app.command()(command)
app.add_typer(audit.app, name="audit")
app.add_typer(backfill.app, name="backfill")
app.add_typer(classifier.app, name="ms")
app.add_typer(tokens.app, name="token")


def main() -> None:
    set_up_logging()
    try:
        app()
    except UserError as error:
        sys.exit(str(error))
    except DBAPIError as error:  # whose own text can quote stored values
        sys.exit(f"The database failed ({type(error.orig).__name__}): run `octopacs doctor`.")
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
