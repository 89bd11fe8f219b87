"""The paper's tables, run and set beside its figures. Private: use `aet reproduce`."""
