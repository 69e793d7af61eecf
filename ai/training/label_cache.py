"""Cache a teacher model's labels in a run's folder, for inspection and for a quick resume."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ai.datasets.example import Example
from ai.network.hardware import thread_pool
from ai.segmentation.segmenter import Segmenter
from ai.training.data import LoadedSet
from ai.training.model_labels import with_ilm_alone, with_model_labels

_FIELDS = ("highest", "lowest", "fluid", "mistakes")


def label_set(loaded: LoadedSet, teacher: Segmenter, views: int, folder: Path) -> LoadedSet:
    """Add the teacher's labels to a set's training examples, reusing those cached in `folder`.

    An example with traced layers gets them only if its set is `model_labelled`.
    """
    spec, counts, paths = loaded.spec, Counter[str](), []
    for example in loaded.train:
        counts[example.person] += 1
        paths.append(folder / f"{example.person}-{counts[example.person]}.npz")

    def labelled(example: Example, path: Path) -> Example:
        if example.has_layers and not spec.model_labelled:
            return example
        if not path.exists():
            _save(with_model_labels(example, teacher, views), path)
        with np.load(path) as file:
            filled = replace(example, **{name: file[name] for name in _FIELDS})
        is_rejected = {example.person, example.name} & set(spec.rejected)
        return with_ilm_alone(filled, example) if is_rejected else filled

    return replace(loaded, train=list(thread_pool().map(labelled, loaded.train, paths)))


def _save(example: Example, path: Path) -> None:
    partial = path.with_suffix(".partial.npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(partial, **{name: getattr(example, name) for name in _FIELDS})
    partial.replace(path)
