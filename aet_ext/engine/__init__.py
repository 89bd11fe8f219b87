"""Steps, batches, checkpoints and optimisers. It knows no method."""
