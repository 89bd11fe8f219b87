"""One training loop, its settings, and the run folder. Private: use the `aet` command and `aet_ext.load`."""
