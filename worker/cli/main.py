"""The `octopacs` command."""

import atexit
import gc
import os
import sys
from functools import partial
from pkgutil import resolve_name

import typer

from ai.core.errors import UserError
from worker.cli.lazy import Loaders, lazy_group
from worker.cli.options import remember_config
from worker.core.logs import set_up_logging

# Each command's module in worker/cli, and its function or Typer app there.
_COMMANDS = {
    "demo": "service:demo",
    "init": "service:init",
    "doctor": "service:doctor",
    "serve": "service:serve",
    "status": "service:status",
    "retry": "corrections:retry",
    "resend": "corrections:resend",
    "reprocess": "corrections:reprocess",
    "withdraw": "corrections:withdraw",
    "cancel": "corrections:cancel",
    "erase": "corrections:erase",
    "backup": "storage:backup",
    "restore": "storage:restore",
    "verify": "storage:verify",
    "optic-neuritis": "corrections:optic_neuritis",
    "analyze": "files:analyze",
    "segment": "files:segment",
    "export-labels": "segmenter:export_labels",
    "train": "segmenter:train",
    "evaluate": "segmenter:evaluate",
    "audit": "audit:app",
    "backfill": "backfill:app",
    "ms": "classifier:app",
    "patient": "patients:app",
    "reference": "reference:app",
    "token": "tokens:app",
}


def _list_commands() -> Loaders:
    return {name: partial(resolve_name, f"worker.cli.{at}") for name, at in _COMMANDS.items()}


app = typer.Typer(
    cls=lazy_group(_list_commands),
    help="Receive macular OCT by DICOM, segment it, and send results to a PACS. For research use.",
    callback=remember_config,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    """Run the command line, and report an expected error as one line without a traceback."""
    gc.set_threshold(20_000)  # or collections would take a fifth of the time of the imports
    atexit.register(gc.freeze)  # or the exit would search every imported module for cycles
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # or it searches every installed package
    set_up_logging()
    try:
        app()
    except UserError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except Exception as error:
        from sqlalchemy.exc import DBAPIError

        from worker.db.failures import describe_failure

        if not isinstance(error, DBAPIError):
            raise
        sys.exit(describe_failure(error))  # not its own text, which can contain patient data
