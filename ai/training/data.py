"""Load a recipe's data sets, split by person."""

from dataclasses import dataclass
from pathlib import Path

from ai.datasets import duke, kermany, tian
from ai.datasets.example import Example
from ai.errors import UserError
from ai.training.recipe import DataSet


@dataclass(frozen=True)
class LoadedSet:
    spec: DataSet
    credit: str
    train: list[Example]
    validation: list[Example]


def load_set(spec: DataSet, data_dir: Path) -> LoadedSet:
    folder = data_dir / spec.folder
    if spec.kind == "duke":
        read, credit = duke.examples, duke.CREDIT
        train, test = ["1", "2", "3", "4", "5"], list(duke.TEST_SUBJECTS)
    elif spec.kind == "tian":
        read, credit = tian.examples, tian.CREDIT
        train, test = ["1", "2", "3", "4", "5", "8"], list(tian.TEST_SUBJECTS)
    else:
        read, credit = kermany.examples, kermany.CREDIT
        train, test = kermany.people_in(folder, "train"), kermany.people_in(folder, "test")
    train = [person for person in spec.train or train if person not in spec.validation]
    if leaked := {person.lstrip("0") for person in train + spec.validation} & set(test):
        raise UserError(f"The recipe uses test people of {spec.kind}: {', '.join(sorted(leaked))}.")
    loaded = LoadedSet(spec, credit, list(read(folder, train)), list(read(folder, spec.validation)))
    if not loaded.train:
        raise UserError(f"The recipe leaves nobody to train on in {spec.kind}.")
    return loaded
