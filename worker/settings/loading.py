"""Load and validate the settings, from the TOML file and OCTOPACS_* variables."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_settings import SettingsError

from ai.core.errors import UserError, describe_invalid
from worker.settings.model import PREFIX, Settings

DEFAULT_FILE = Path("octopacs.toml")


def load_settings(path: Path | None) -> Settings:
    """Load the settings from `path`, or else from ./octopacs.toml if that exists. Environment
    variables override the file.
    """
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    for name in os.environ:
        key = name.upper().removeprefix(PREFIX).split("__")[0].lower()
        if name.upper().startswith(PREFIX) and key not in (*Settings.model_fields, "config"):
            raise UserError(f"The variable {name} is not a known setting.")
    where = f"the settings ({path})" if path else "the settings"
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        # Checked here, since pydantic-settings would take a key such as _env_file as its option.
        if unknown := values.keys() - Settings.model_fields.keys():
            raise UserError(f"In {where}, '{min(unknown)}' is not a known key.")
        settings = Settings(**values)
    except OSError as error:
        raise UserError(f"Cannot read {where}: {error.strerror}.") from error
    except ValidationError as error:
        raise UserError(f"In {where}, {describe_invalid(error)}.") from None
    except SettingsError as error:
        raise UserError(f"An {PREFIX}* variable is not valid JSON: {error}.") from None
    except ValueError as error:
        raise UserError(f"Cannot read {where} as TOML in UTF-8: {error}.") from error
    resolved: Settings = _resolve_paths(settings, path.parent if path else Path())
    return resolved


def _resolve_paths(value: Any, folder: Path) -> Any:
    """Make every path absolute from the settings file's folder, not from the working folder."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: _resolve_paths(each, folder) for key, each in value})
    if isinstance(value, list):
        return [_resolve_paths(each, folder) for each in value]
    if not isinstance(value, Path):
        return value
    try:
        path = (folder / value.expanduser()).absolute()
        # Keep symlinks to files: renewing a certificate or a secret often repoints one.
        return path if path.is_file() else path.resolve()
    except (RuntimeError, OSError):
        raise UserError(f"In the settings, the path {value} cannot be resolved.") from None
