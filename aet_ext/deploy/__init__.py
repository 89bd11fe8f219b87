"""Features, predictions and model files from a run. Private: use `aet embed`, `predict` and `export`."""
