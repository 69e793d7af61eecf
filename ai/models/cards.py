"""A model is a folder: its arrays, and a card that says what they are and holds their hash."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, JsonValue, ValidationError

from ai.core.anatomy import Layer
from ai.core.errors import UserError, first_fault
from ai.fshape.metrics import CrossValidation
from ai.fshape.recipe import FShapeRecipe, SvmSettings
from ai.network.design import Design

# A classifier folder carries its segmenter, so the shipped pair is stored once.
SHIPPED_CLASSIFIER = Path(__file__).parent / "shipped"
SEGMENTER_INSIDE = "segmenter"
SHIPPED_SEGMENTER = SHIPPED_CLASSIFIER / SEGMENTER_INSIDE

CARD = "card.json"


class Card(BaseModel):
    format: int
    file: str
    sha256: str
    terms: str

    def files(self) -> dict[str, str]:
        """The hash of each."""
        return {self.file: self.sha256}

    def write(self, folder: Path) -> None:
        (folder / CARD).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the card, and refuse arrays that are not the ones that it describes."""
        try:
            card = cls.model_validate_json((folder / CARD).read_bytes())
            wrong = [
                name
                for name, sha256 in card.files().items()
                if file_sha256(folder / name) != sha256
            ]
        except OSError as error:
            raise UserError(f"{folder} is not a model folder: {error}.") from error
        except ValidationError as error:
            raise UserError(f"In the model card of {folder}, {first_fault(error)}.") from error
        if wrong:
            raise UserError(f"{folder / wrong[0]} does not match the hash in its card.")
        return card


class TrainingRun(BaseModel):
    recipe: dict[str, JsonValue]
    data: list[str]  # credits
    people: dict[str, list[str]]  # trained on, by data set
    held_out: dict[str, list[str]] = {}  # watched during the run
    teacher_sha256: str | None = None  # of the segmenter that made its model labels
    validation: dict[str, float]
    runtime: str


class Calibration(BaseModel):
    """The int8 ranges that a card of format 1 may name. No runtime uses them."""

    file: str
    sha256: str
    people: dict[str, list[str]]  # by data set
    shift_um: float  # of their surfaces, on average, from those in float32


class SegmenterCard(Card):
    format: Literal[1, 2] = 2
    kind: Literal["segmenter"] = "segmenter"
    architecture: str = "MDAN-UNet"  # for the reader; the code goes by `design`
    width: int
    design: Design = Design()
    has_layers: bool = True  # a model that was not taught both can only be evaluated
    has_fluid: bool = True
    validated_makes: list[str] = []  # a result for any other carries a caution
    training: list[TrainingRun]  # each starts from the one before
    calibration: Calibration | None = None
    accuracy: dict[str, JsonValue] = {}

    def files(self) -> dict[str, str]:
        ranges = {self.calibration.file: self.calibration.sha256} if self.calibration else {}
        return super().files() | ranges

    def has_seen(self, kind: str) -> set[str]:
        parts = [part for run in self.training for part in (run.people, run.held_out)]
        parts += [self.calibration.people] if self.calibration else []
        return {person.casefold() for part in parts for person in part.get(kind, [])}


class ClassifierCard(Card):
    format: Literal[1, 2] = 2
    kind: Literal["classifier"] = "classifier"
    segmenter_sha256: str
    data: str
    eyes: int
    makes: list[str]
    layer: Layer = Layer.GCIPL
    region: dict[str, JsonValue]
    focus: dict[str, tuple[float, float]] = {}  # for the reader: the components are 0 outside it
    recipe: FShapeRecipe
    components: int | None = None
    svm: SvmSettings = SvmSettings()
    accuracy: CrossValidation


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
