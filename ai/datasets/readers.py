"""The registry of the data sets that a training recipe can name."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ai.core.errors import UserError
from ai.datasets import cubes, diagnosed, duke, jhu, kermany, retouch, tian, unal
from ai.datasets.example import Example


@dataclass(frozen=True)
class Reader:
    """How to read one data set from its folder, and the credit to give for it."""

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
    "unal": Reader(unal.CREDIT, unal.split, unal.examples),
    "octid": Reader(diagnosed.OCTID_CREDIT, diagnosed.split, diagnosed.octid_examples),
    "octdl": Reader(diagnosed.OCTDL_CREDIT, diagnosed.split, diagnosed.octdl_examples),
    "cubes": Reader(cubes.CREDIT, cubes.split, cubes.examples),
}


def unseen_test_people(reader: Reader, folder: Path, seen: Collection[str]) -> list[str]:
    """List a data set's test people. Raise UserError if there are none, or any is in `seen`.

    `seen` holds the case-folded names of the people that the model's training used.
    """
    if not (people := reader.split(folder)[1]):
        raise UserError(f"{folder} holds none of its data set's test subjects.")
    if leaked := [person for person in people if person.casefold() in seen]:
        names = ", ".join(leaked)
        raise UserError(f"Cannot test on {folder}: the model's training used {names}.")
    return people
