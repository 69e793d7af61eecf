"""The schema of a training recipe, and the reader of its TOML file."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from ai.core.errors import UserError, describe_invalid
from ai.network.design import Design

SHIPPED_RECIPES = Path(__file__).parent / "recipes"
_WARM_UP = 0.03  # the share of the steps over which the learning rate rises

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(gt=0, multiple_of=16)]


class SetSpec(BaseModel, extra="forbid", frozen=True):
    """One `[[sets]]` entry of a recipe: a data set, and how to split, weight and label it."""

    kind: Literal[
        "duke", "tian", "kermany", "retouch", "jhu", "unal", "octid", "octdl", "cubes", "dicom"
    ]
    folder: str  # relative to the data folder
    share: PositiveFloat  # this set's weight in each batch, relative to the other sets
    train: list[str] | None = None  # people to train on; by default, the set's training split
    validation: list[str] = []  # people held out of training, and scored at each checkpoint
    # Let the teacher model also fill in what this set's traced B-scans leave unlabelled.
    model_labelled: bool = False
    # People or pictures whose model-labelled surfaces were looked at and found wrong. Of the
    # teacher's labels, they keep only the ILM.
    rejected: list[str] = []


class Recipe(BaseModel, extra="forbid", frozen=True):
    """The network, schedule, augmentation and data sets of one training run."""

    # A run that starts from a model takes its width and design, unless the recipe names them.
    width: int = Field(16, ge=2, multiple_of=2)
    design: Design = Design()
    seed: int = Field(0, ge=0, lt=2**31)
    steps: PositiveInt
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(1e-2, ge=0)
    # If set, the learning rate falls by a fifth every this many steps, instead of on a cosine.
    decay_every: PositiveInt | None = None
    muon: bool = False  # optimize the hidden kernels with Muon instead of AdamW
    frozen_steps: int = Field(0, ge=0)  # final steps with frozen batch norm, as in inference
    # Each step draws one shape: (crops, rows, columns). Sides are rounded up to fit the design.
    batches: list[tuple[PositiveInt, Side, Side]] = Field(min_length=1)
    # Batches in one step. With several, each runs on a core of its own and there is no dropout.
    shards: int = Field(1, ge=1, le=64)
    checkpoint_every: PositiveInt = 500
    fluid_weight: float = Field(1, ge=0)  # the fluid loss's weight, relative to the layers'
    side_weight: Share = 0.5  # each side output's loss weight, relative to the next finer one
    # Each Share below is the probability of an augmentation or a sampling rule.
    plain: Share = 0  # a crop is warped, but keeps its appearance
    restacked: Share = 0.5  # a traced crop has each of its layers thinned or thickened
    twins: Share = 0  # a batch holds one crop twice, once posterised or blurred
    mistakes: Share = 0  # an outlined crop is centred where the teacher got the fluid wrong
    synthetic_lesions: Share = 0  # a dry, traced crop gets synthetic lesions
    steep_tilts: Share = 0  # a crop is tilted like a myopic eye's wall
    thin_choroids: Share = 0  # a traced crop gets a thin choroid over a bright sclera
    washed_out: Share = 0  # a crop has its highlights flattened
    vignetted: Share = 0  # a crop fades towards one side
    # Let the teacher model fill in the missing labels of B-scans that have no traced layers.
    model_labelled_layers: bool = False
    # A CSV table of rough lines that bound the teacher's labels: a file, or a shipped one's name.
    sketches: str | None = None
    teacher_views: int = Field(3, ge=2, le=6)  # test-time augmentations that must agree
    sets: list[SetSpec] = Field(min_length=1)

    def rate_at(self, step: int) -> float:
        """The learning rate: a linear warm-up and a cosine decay, unless `decay_every` is set."""
        if self.decay_every:
            return self.learning_rate * 0.8 ** (step // self.decay_every)
        progress = (step + 1) / self.steps
        cosine = 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * min(progress / _WARM_UP, cosine)


def read_recipe(name: str) -> Recipe:
    """Read a recipe from a TOML file, or a shipped recipe by its name."""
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
