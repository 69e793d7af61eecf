"""Settings, from a TOML file and from OCTOPACS_* variables, which win."""

from worker.settings.loading import DEFAULT_FILE, load_settings
from worker.settings.model import PREFIX, ListenerSettings, Settings
from worker.settings.peers import Destination, DicomDestination, Sender, WebDestination
from worker.settings.routes import Analysis, Route
from worker.settings.values import read_secret

__all__ = [ "DEFAULT_FILE", "PREFIX", "Analysis",
    "Destination", "DicomDestination", "ListenerSettings", "Route", "Sender", "Settings",
    "WebDestination", "load_settings", "read_secret",
]  # fmt: skip
