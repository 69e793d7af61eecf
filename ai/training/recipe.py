"""A training run, as a TOML file."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from ai.errors import UserError, first_fault

SHIPPED_RECIPES = Path(__file__).parent / "recipes"


class DataSet(BaseModel, extra="forbid", frozen=True):
    kind: Literal["duke", "tian", "kermany"]
    folder: str  # below the data folder
    share: PositiveFloat  # of the crops, relative to the other sets
    train: list[str] | None = None  # people; by default, the set's own training part
    validation: list[str] = []  # people who are held out, to watch the run


class Recipe(BaseModel, extra="forbid", frozen=True):
    width: int = Field(16, ge=2, multiple_of=2)
    seed: int = 0
    steps: PositiveInt
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(1e-2, ge=0)
    # Each step draws one of these: crops, rows, columns.
    batches: list[tuple[PositiveInt, PositiveInt, PositiveInt]] = Field(min_length=1)
    checkpoint_every: PositiveInt = 500
    fluid_weight: PositiveFloat = 1  # of the fluid classes' loss, beside the layers'
    synthetic_lesions: float = Field(0, ge=0, le=1)  # share of the dry, traced crops that get one
    steep_tilts: float = Field(0, ge=0, le=1)  # share of crops tilted like a myopic eye's wall
    thin_choroids: float = Field(0, ge=0, le=1)  # share of traced crops that get a bright sclera
    washed_out: float = Field(0, ge=0, le=1)  # share of crops whose highlights are flattened
    washed_out_from_step: int = Field(0, ge=0)
    # Let the starting model trace the layers of B-scans that only have fluid outlines.
    model_labelled_layers: bool = False
    sets: list[DataSet] = Field(min_length=1)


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
        raise UserError(f"In the recipe {name}, {first_fault(error)}.") from error
    except ValueError as error:
        raise UserError(f"The recipe {name} is not TOML in UTF-8: {error}.") from error
