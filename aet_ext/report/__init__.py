"""The page of `aet report`, and figures for a task to put on it. Private."""
