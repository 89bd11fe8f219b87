"""Methods beside their peers at equal minutes. `docs/development.md` says how to run it."""
