"""A person's name, as it is read and as it is searched for."""

import re
import unicodedata


def spelled(name: str) -> list[str]:
    """A Japanese or a Korean name comes in up to three scripts."""
    return [form for group in name.split("=")[:3] if (form := _one_script(group))]


def search_key(name: str) -> str:
    """Without case, accents or punctuation, so that "muller, a" starts "Müller^Anna"."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    bare = "".join(each for each in letters if not unicodedata.combining(each))
    return re.sub(r"[\W_]+", "", bare)[:256]


def _one_script(group: str) -> str:
    family, *others = (part.strip() for part in group.split("^"))
    comma = " " if family and _takes_no_comma(family[0]) else ", "
    return comma.join(filter(None, [family, " ".join(filter(None, others))]))


def _takes_no_comma(letter: str) -> bool:
    return unicodedata.east_asian_width(letter) in "WH" or unicodedata.bidirectional(letter) == "AL"
