"""Methods beside their peers at equal minutes. `docs/study.md` says how to run it."""
