"""Read the settings file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_settings import SettingsError

from ai.core.errors import UserError, first_fault
from worker.settings.model import PREFIX, Settings

DEFAULT_FILE = Path("octopacs.toml")


def load_settings(path: Path | None) -> Settings:
    """Without a path, read octopacs.toml in the working folder if there is one."""
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    for name in os.environ:
        key = name.upper().removeprefix(PREFIX).split("__")[0].lower()
        if name.upper().startswith(PREFIX) and key not in (*Settings.model_fields, "config"):
            raise UserError(f"The variable {name} is not a known setting.")
    where = f"the settings ({path})" if path else "the settings"
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        # Checked here, since pydantic-settings would take a key such as _env_file as an order.
        if unknown := values.keys() - Settings.model_fields.keys():
            raise UserError(f"In {where}, '{min(unknown)}' is not a known key.")
        settings = Settings(**values)
    except OSError as error:
        raise UserError(f"Cannot read {where}: {error.strerror}.") from error
    except ValidationError as error:
        raise UserError(f"In {where}, {first_fault(error)}.") from None
    except SettingsError as error:
        raise UserError(f"An {PREFIX}* variable is not valid JSON: {error}.") from None
    except ValueError as error:
        raise UserError(f"Cannot read {where} as TOML in UTF-8: {error}.") from error
    anchored: Settings = _anchored(settings, path.parent if path else Path())
    return anchored


def _anchored(value: Any, folder: Path) -> Any:
    """Relative paths start at the settings file, so they mean the same from any working folder."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: _anchored(each, folder) for key, each in value})
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if not isinstance(value, Path):
        return value
    try:
        path = (folder / value.expanduser()).absolute()
        # A renewed certificate or secret is often a link that comes to point elsewhere.
        return path if path.is_file() else path.resolve()
    except (RuntimeError, OSError):
        raise UserError(f"In the settings, the path {value} leads nowhere.") from None
