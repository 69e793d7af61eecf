"""Load a recipe's data sets, split by person."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ai.core.errors import UserError
from ai.datasets.example import Example
from ai.datasets.readers import READERS, Reader
from ai.training.recipe import SetSpec


@dataclass(frozen=True)
class LoadedSet:
    """The training and validation examples of one of a recipe's data sets."""

    spec: SetSpec
    credit: str
    train: list[Example]
    validation: list[Example]


def load_set(spec: SetSpec, data_dir: Path, readers: Mapping[str, Reader] = READERS) -> LoadedSet:
    """Read a data set's examples. Raise UserError if the recipe names unknown or test people."""
    folder, reader = data_dir / spec.folder, readers[spec.kind]
    if not folder.is_dir():
        raise UserError(f"The recipe needs the folder {folder}, which does not exist.")
    trainable, test = reader.split(folder)
    known = {_person_key(person): person for person in trainable + test}
    if unknown := [p for p in (spec.train or []) + spec.validation if _person_key(p) not in known]:
        raise UserError(f"The recipe names people who are not in {folder}: {', '.join(unknown)}.")
    validation = [known[_person_key(person)] for person in spec.validation]
    chosen = [known[_person_key(person)] for person in spec.train] if spec.train else trainable
    train = [person for person in chosen if person not in validation]
    if leaked := set(train + validation) & set(test):
        names = ", ".join(sorted(leaked))
        raise UserError(f"The recipe uses test people of {spec.kind}. Remove them: {names}.")
    examples, held_out = (list(reader.examples(folder, people)) for people in (train, validation))
    if not examples:
        raise UserError(f"The recipe leaves nobody to train on in {spec.kind}: check its split.")
    return LoadedSet(spec, reader.credit, examples, held_out)


def people_of(sets: list[LoadedSet], *, held_out: bool) -> dict[str, list[str]]:
    """The people of the training or the `held_out` examples, by kind of data set."""
    people: dict[str, set[str]] = {}
    for each in sets:
        for example in each.validation if held_out else each.train:
            people.setdefault(each.spec.kind, set()).add(example.person)
    return {kind: sorted(names) for kind, names in people.items()}


def _person_key(person: str) -> str:
    """Normalize a person's name, since Duke's files say 01 where its paper says 1."""
    return person.casefold().lstrip("0")
