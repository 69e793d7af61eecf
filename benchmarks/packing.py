"""Pack training B-scans into one small zip file, to copy to a machine with a GPU.

Each is cropped to the rows about its retina and saved as a JPEG, at the best quality that fits.
That is good enough to train on but not to test on, so test people are never packed.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from ai.core.anatomy import Fluid
from ai.core.errors import UserError
from ai.datasets.example import Example, reading
from ai.datasets.readers import Reader

_QUALITIES = (95, 90, 85, 80, 75, 70, 60)
_INDEX = "index.json"
_FIELDS = ("person", "axial_mm", "lateral_mm", "has_layers", "name", "disease")


def cropped(example: Example, rows: slice) -> Example:
    """Crop an example to these rows, and drop the neighbouring B-scans."""
    return replace(
        example,
        stack=example.image[None, rows],
        index=0,
        highest=example.highest - rows.start,
        lowest=example.lowest - rows.start,
        fluid=example.fluid[rows],
    )


def write_pack(sets: Mapping[str, list[Example]], path: Path, max_bytes: int) -> int:
    """Write each data set's 8-bit B-scans to a zip of at most `max_bytes`.

    Return the JPEG quality that was used.
    """
    for quality in _QUALITIES:
        with ZipFile(path, "w") as pack:
            index = {
                kind: [_metadata(each) for each in examples] for kind, examples in sets.items()
            }
            pack.writestr(_INDEX, json.dumps(index))
            for kind, examples in sets.items():
                for n, each in enumerate(examples):
                    jpeg, labels = BytesIO(), BytesIO()
                    Image.fromarray(each.image).save(jpeg, "JPEG", quality=quality, optimize=True)
                    bounds = np.stack([each.highest, each.lowest])
                    np.savez_compressed(labels, bounds=bounds, fluid=each.fluid)
                    pack.writestr(f"{kind}/{n}.jpg", jpeg.getvalue())
                    pack.writestr(f"{kind}/{n}.npz", labels.getvalue())
        if path.stat().st_size <= max_bytes:
            return quality
    path.unlink()
    raise UserError(f"These B-scans do not fit in {max_bytes / 1e6:.0f} MB: leave out a set.")


def pack_readers(path: Path, readers: Mapping[str, Reader]) -> dict[str, Reader]:
    """Return a reader for each data set in the pack. They ignore the folder that they are given."""
    with reading(path), ZipFile(path) as pack:
        index = json.loads(pack.read(_INDEX))

    def split(kind: str, _: Path) -> tuple[list[str], list[str]]:
        return sorted({entry["person"] for entry in index[kind]}), []

    def examples(kind: str, _: Path, people: list[str]) -> Iterator[Example]:
        with reading(path), ZipFile(path) as pack:
            for n, entry in enumerate(index[kind]):
                if entry["person"] in people:
                    image = np.asarray(Image.open(pack.open(f"{kind}/{n}.jpg")))
                    with np.load(BytesIO(pack.read(f"{kind}/{n}.npz"))) as labels:
                        (highest, lowest), fluid = labels["bounds"], labels["fluid"]
                    outlined = entry["outlined"]
                    yield Example(
                        **{name: entry[name] for name in _FIELDS},
                        stack=image[None],
                        index=0,
                        highest=highest,
                        lowest=lowest,
                        fluid=fluid,
                        outlined=None if outlined is None else frozenset(map(Fluid, outlined)),
                    )

    return {
        kind: Reader(readers[kind].credit, partial(split, kind), partial(examples, kind))
        for kind in index
    }


def _metadata(example: Example) -> dict[str, object]:
    outlined = None if example.outlined is None else sorted(example.outlined)
    return {name: getattr(example, name) for name in _FIELDS} | {"outlined": outlined}
