"""Each kind of set that a recipe can name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ai.datasets import duke, jhu, kermany, retouch, tian
from ai.datasets.example import Example


@dataclass(frozen=True)
class Reader:
    credit: str
    split: Callable[[Path], tuple[list[str], list[str]]]  # the people to train on, and to test on
    examples: Callable[[Path, list[str]], Iterator[Example]]


# The command line adds "dicom", which this package cannot read.
READERS = {
    "duke": Reader(duke.CREDIT, duke.split, duke.examples),
    "tian": Reader(tian.CREDIT, tian.split, tian.examples),
    "kermany": Reader(kermany.CREDIT, kermany.split, kermany.examples),
    "retouch": Reader(retouch.CREDIT, retouch.split, retouch.examples),
    "jhu": Reader(jhu.CREDIT, jhu.split, jhu.examples),
}
