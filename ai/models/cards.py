"""A model is a folder: its arrays, and a card that says what they are and holds their hash."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, JsonValue, ValidationError

from ai.errors import UserError, first_fault
from ai.network.design import Design

# A classifier folder carries its segmenter, so the shipped pair is stored once.
SHIPPED_CLASSIFIER = Path(__file__).parent / "shipped"
SEGMENTER_INSIDE = "segmenter"
SHIPPED_SEGMENTER = SHIPPED_CLASSIFIER / SEGMENTER_INSIDE

CARD = "card.json"


class Card(BaseModel):
    format: Literal[1] = 1
    file: str
    sha256: str
    terms: str

    def write(self, folder: Path) -> None:
        (folder / CARD).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the card, and refuse arrays that are not the ones that it describes."""
        try:
            card = cls.model_validate_json((folder / CARD).read_bytes())
            found = file_sha256(folder / card.file)
        except OSError as error:
            raise UserError(f"{folder} is not a model folder: {error}.") from error
        except ValidationError as error:
            raise UserError(f"In the model card of {folder}, {first_fault(error)}.") from error
        if found != card.sha256:
            raise UserError(f"{folder / card.file} does not match the hash in its card.")
        return card


class TrainingRun(BaseModel):
    recipe: dict[str, JsonValue]
    data: list[str]  # credits
    people: dict[str, list[str]]  # trained on, by data set
    held_out: dict[str, list[str]] = {}  # watched during the run
    validation: dict[str, float]
    runtime: str


class SegmenterCard(Card):
    kind: Literal["segmenter"] = "segmenter"
    architecture: Literal["MDAN-UNet"] = "MDAN-UNet"
    width: int
    design: Design = Design()
    has_layers: bool = True  # a model that was not taught both can only be evaluated
    has_fluid: bool = True
    validated_makes: list[str] = []  # a result for any other carries a caution
    training: list[TrainingRun]  # each starts from the one before
    accuracy: dict[str, JsonValue] = {}

    def has_seen(self, kind: str) -> set[str]:
        parts = (part for run in self.training for part in (run.people, run.held_out))
        return {person.casefold() for part in parts for person in part.get(kind, [])}


class CrossValidation(BaseModel):
    method: str
    healthy_people: int
    ms_people: int
    auc: float
    auc_interval: tuple[float, float]
    sensitivity: float
    specificity: float
    mean_gcipl_auc: float  # the baseline, on the same people
    # Between these two scores, too many of either group fell for a call to be made.
    present_above: float
    not_found_below: float

    def text(self) -> str:
        low, high = self.auc_interval
        return (
            f"The model has an AUC of {self.auc:.2f} (95% interval {low:.2f} to {high:.2f}), "
            f"sensitivity {self.sensitivity:.2f} and specificity {self.specificity:.2f}, in "
            f"{self.method} on {self.healthy_people} healthy people and {self.ms_people} with MS. "
            f"Mean GCIPL alone has an AUC of {self.mean_gcipl_auc:.2f} on them."
        )


class ClassifierCard(Card):
    kind: Literal["classifier"] = "classifier"
    segmenter_sha256: str
    data: str
    eyes: int
    makes: list[str]
    region: dict[str, JsonValue]
    recipe: dict[str, JsonValue]
    accuracy: CrossValidation


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
