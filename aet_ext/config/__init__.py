"""The schema of a run's settings, and the tables that they are written in."""
