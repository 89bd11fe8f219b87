"""Ways to score a run, the paper's among them: one a file. Private: use `aet evaluate`."""
