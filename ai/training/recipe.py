"""A training run, as a TOML file."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from ai.core.errors import UserError, describe_invalid
from ai.network.design import Design

SHIPPED_RECIPES = Path(__file__).parent / "recipes"
_WARM_UP = 0.03  # of the steps

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(gt=0, multiple_of=16)]


class DataSet(BaseModel, extra="forbid", frozen=True):
    kind: Literal[
        "duke", "tian", "kermany", "retouch", "jhu", "unal", "octid", "octdl", "cubes", "dicom"
    ]
    folder: str  # below the data folder
    share: PositiveFloat  # of the crops, relative to the other sets
    train: list[str] | None = None  # people; by default, the set's own training part
    validation: list[str] = []  # people who are held out, to watch the run
    # The teacher also fills in what this set's traced B-scans leave open.
    model_labelled: bool = False
    # People or pictures whose model-labelled surfaces were looked at and found wrong. Of the
    # teacher's labels, they keep only the ILM.
    rejected: list[str] = []


class Recipe(BaseModel, extra="forbid", frozen=True):
    # A run that starts from a model takes its width and design, unless the recipe names them.
    width: int = Field(16, ge=2, multiple_of=2)
    design: Design = Design()
    seed: int = Field(0, ge=0, lt=2**31)
    steps: PositiveInt
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(1e-2, ge=0)
    # If set, the rate falls by a fifth after each so many steps, in place of the cosine.
    decay_every: PositiveInt | None = None
    muon: bool = False  # in place of AdamW, for the hidden kernels
    frozen_steps: int = Field(0, ge=0)  # at the end, normalised as in service and not by the batch
    # Each step draws one of these: crops, rows, columns. Sides are rounded up to fit the design.
    batches: list[tuple[PositiveInt, Side, Side]] = Field(min_length=1)
    # Batches in one step. With several, each runs on a core of its own and there is no dropout.
    shards: int = Field(1, ge=1, le=64)
    checkpoint_every: PositiveInt = 500
    fluid_weight: float = Field(1, ge=0)  # of the fluid classes' loss, beside the layers'
    side_weight: Share = 0.5  # of each side output's loss, beside the next finer one's
    plain: Share = 0  # of the crops, that are warped but keep their appearance
    restacked: Share = 0.5  # of traced crops, whose layers are thinned or thickened one by one
    twins: Share = 0  # of the steps, where one crop comes twice, once posterised or blurred
    mistakes: Share = 0  # of outlined crops, centred where the teacher's fluid is wrong
    synthetic_lesions: Share = 0  # of the dry, traced crops
    steep_tilts: Share = 0  # of the crops, tilted like a myopic eye's wall
    thin_choroids: Share = 0  # of traced crops, that get a bright sclera
    washed_out: Share = 0  # of the crops, whose highlights are flattened
    # Let a teacher label what is left open on B-scans that have no traced layers.
    model_labelled_layers: bool = False
    # A table of rough lines that bound the teacher's labels: a file, or a shipped one's name.
    sketches: str | None = None
    teacher_views: int = Field(3, ge=2, le=6)  # of each B-scan, which must agree
    sets: list[DataSet] = Field(min_length=1)

    def rate_at(self, step: int) -> float:
        if self.decay_every:
            return self.learning_rate * 0.8 ** (step // self.decay_every)
        done = (step + 1) / self.steps
        cosine = 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * min(done / _WARM_UP, cosine)


def read_recipe(name: str) -> Recipe:
    """Read a file, or a shipped recipe by its name."""
    shipped = {path.stem: path for path in SHIPPED_RECIPES.glob("*.toml")}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        known = ", ".join(sorted(shipped))
        raise UserError(f"The recipe {name} is neither a file nor one of: {known}.")
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise UserError(f"In the recipe {name}, {describe_invalid(error)}.") from error
    except ValueError as error:
        raise UserError(f"The recipe {name} is not TOML in UTF-8: {error}.") from error
