"""Model cards: the `card.json` that describes the arrays in a model folder and holds their hash."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, JsonValue, ValidationError, model_validator

from ai.core.anatomy import Layer
from ai.core.errors import UserError, describe_invalid
from ai.fshape.age import AgeTrend
from ai.fshape.metrics import CrossValidation
from ai.fshape.recipe import FShapeRecipe, Registration, SvmSettings
from ai.network.design import Design

CARD = "card.json"


class Card(BaseModel):
    """The fields that every model card has: its format, its file of arrays, and terms of use."""

    format: int
    file: str
    sha256: str
    terms: str

    def files(self) -> dict[str, str]:
        """The expected SHA-256 of each file in the model folder, by file name."""
        return {self.file: self.sha256}

    def write(self, folder: Path) -> None:
        (folder / CARD).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's card. Raise UserError if it is invalid or a file's hash differs."""
        try:
            card = cls.model_validate_json((folder / CARD).read_bytes())
            files = card.files()
            changed = [name for name in files if file_sha256(folder / name) != files[name]]
        except OSError as error:
            raise UserError(f"{folder} is not a model folder: {error}.") from error
        except ValidationError as error:
            raise UserError(f"In the model card of {folder}, {describe_invalid(error)}.") from error
        if changed:
            path = folder / changed[0]
            raise UserError(f"{path} does not match the hash in its card: copy the model again.")
        return card


class TrainingRun(BaseModel):
    """The record of one training run: its recipe, data, split and validation scores.

    `data` holds the data sets' credits. `people` were trained on and `held_out` were used for
    validation; both are listed by data set.
    """

    recipe: dict[str, JsonValue]
    data: list[str]
    people: dict[str, list[str]]
    held_out: dict[str, list[str]] = {}
    teacher_sha256: str | None = None  # of the segmenter that labelled the model-labelled data
    validation: dict[str, float]
    runtime: str


class Calibration(BaseModel):
    """The int8 calibration that a card of format 1 may name. No runtime uses it."""

    file: str
    sha256: str
    people: dict[str, list[str]]  # by data set
    shift_um: float  # the mean distance of their int8 surfaces from their float32 ones


class SegmenterCard(Card):
    """The card of a segmentation network: its design, training history and accuracy."""

    format: Literal[1, 2] = 2
    kind: Literal["segmenter"] = "segmenter"
    architecture: str = "MDAN-UNet"  # informational; the code uses `design`
    width: int
    design: Design = Design()
    has_layers: bool = True  # a model without both layers and fluid can only be evaluated
    has_fluid: bool = True
    validated_makes: list[str] = []  # a result for any other make gets a caution
    training: list[TrainingRun]  # in order; each run starts from the previous one's weights
    calibration: Calibration | None = None
    accuracy: dict[str, JsonValue] = {}

    def files(self) -> dict[str, str]:
        ranges = {self.calibration.file: self.calibration.sha256} if self.calibration else {}
        return super().files() | ranges

    def people_seen(self, kind: str) -> set[str]:
        """The people of one data set who were used in training, validation or calibration.

        Their names are case-folded.
        """
        parts = [part for run in self.training for part in (run.people, run.held_out)]
        parts += [self.calibration.people] if self.calibration else []
        return {person.casefold() for part in parts for person in part.get(kind, [])}


class ClassifierCard(Card):
    """The card of an MS classifier: its cohort, region, settings and cross-validated accuracy."""

    format: Literal[1, 2, 3] = 3
    kind: Literal["classifier"] = "classifier"
    segmenter_sha256: str
    data: str
    eyes: int
    makes: list[str]
    layer: Layer = Layer.GCIPL
    region: dict[str, JsonValue]
    focus: dict[str, tuple[float, float]] = {}  # informational; the components are 0 outside it
    recipe: FShapeRecipe
    components: int | None = None
    svm: SvmSettings = SvmSettings()
    age_trend: AgeTrend | None = None  # subtracted from each score
    accuracy: CrossValidation

    @model_validator(mode="after")
    def _use_varifold_before_format_3(self) -> Self:
        if self.format < 3:
            self.recipe = self.recipe.model_copy(update={"registration": Registration.VARIFOLD})
        return self


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
