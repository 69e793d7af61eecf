"""Check user names, and map a proxy's users and groups to console rights."""

from collections.abc import Iterable

from worker.core.enums import Rights
from worker.settings.console import ProxySettings

MAX_NAME_LENGTH = 128


def is_valid_name(text: str) -> bool:
    """Whether a user name is printable, not empty and not too long."""
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()


def rights_by_proxy(proxy: ProxySettings, user: str, groups: Iterable[str]) -> Rights | None:
    """Return the highest rights that `[console.proxy]` grants a user or their groups, if any.

    Case is ignored, as in directories. A user name that starts with @ never matches a group.
    """
    names = {"*", *(f"@{each.strip()}" for each in groups), *([] if user[0] == "@" else [user])}
    folded = {each.casefold() for each in names}
    lists = {
        Rights.ADMINISTRATOR: proxy.administrators,
        Rights.REVIEWER: proxy.reviewers,
        Rights.READER: proxy.readers,
    }
    return next((k for k, listed in lists.items() if folded & set(map(str.casefold, listed))), None)
