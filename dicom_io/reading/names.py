"""Format a DICOM person name (PN) for display and for searching."""

import re
import unicodedata


def format_name(name: str) -> list[str]:
    """Return a name as "Family, Given", once for each script: a Japanese one has up to three."""
    return [form for group in name.split("=")[:3] if (form := _format_group(group))]


def search_key(name: str) -> str:
    """Drop case, accents and punctuation, so that "muller, a" is a prefix of "Müller^Anna"."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    bare = "".join(each for each in letters if not unicodedata.combining(each))
    return re.sub(r"[\W_]+", "", bare)[:256]


def _format_group(group: str) -> str:
    family, *others = (part.strip() for part in group.split("^"))
    comma = " " if family and _takes_no_comma(family[0]) else ", "
    return comma.join(filter(None, [family, " ".join(filter(None, others))]))


def _takes_no_comma(letter: str) -> bool:
    """Whether a letter is East Asian or Arabic, whose names have no comma after the family name."""
    return unicodedata.east_asian_width(letter) in "WH" or unicodedata.bidirectional(letter) == "AL"
