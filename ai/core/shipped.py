"""Where the shipped models are. The settings name these folders without loading a model card."""

from pathlib import Path

# A classifier folder contains its segmenter, so the shipped segmenter is stored only there.
SHIPPED_CLASSIFIER = Path(__file__).parents[1] / "models" / "shipped"
SEGMENTER_DIR = "segmenter"
SHIPPED_SEGMENTER = SHIPPED_CLASSIFIER / SEGMENTER_DIR
SHIPPED_RING_REFERENCE = SHIPPED_CLASSIFIER / "ring_reference"
