"""From images and a request to a finished run."""

from pathlib import Path

PRESETS = Path(__file__).parent / "presets"
