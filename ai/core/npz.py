"""Write and read the .npz files that are stored with a scan's result."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np


def write_npz(arrays: Mapping[str, Any]) -> bytes:
    """Serialize named arrays, leaving out any that is None.

    A `bytes` value is taken to be compressed already, and becomes an array of uint8.
    """
    with ZipFile(buffer := BytesIO(), "w", compresslevel=3) as archive:
        for name, value in arrays.items():
            if value is not None:
                is_packed = isinstance(value, bytes)
                archive.compression = ZIP_STORED if is_packed else ZIP_DEFLATED
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.frombuffer(value, np.uint8) if is_packed else value)
    return buffer.getvalue()


def read_npz(source: Path | bytes) -> dict[str, Any]:
    with np.load(BytesIO(source) if isinstance(source, bytes) else source) as file:
        return dict(file)
