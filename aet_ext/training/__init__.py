"""Steps, batches, checkpoints and optimisers for a network, and the presets. It knows no method."""

from pathlib import Path

PRESETS = Path(__file__).parent / "presets"
