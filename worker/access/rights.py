"""What a person may do."""

from collections.abc import Iterable

from worker.core.enums import Rights
from worker.settings.console import ProxySettings

LONGEST_NAME = 128


def is_a_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and text.isprintable()


def rights_by_proxy(proxy: ProxySettings, user: str, groups: Iterable[str]) -> Rights | None:
    """Directories ignore case. A user's own name can never pass for a group's."""
    names = {"*", *(f"@{each.strip()}" for each in groups), *([] if user[0] == "@" else [user])}
    known = {each.casefold() for each in names}
    lists = {Rights.ADMINISTRATOR: proxy.administrators, Rights.READER: proxy.readers}
    return next((k for k, listed in lists.items() if known & set(map(str.casefold, listed))), None)
