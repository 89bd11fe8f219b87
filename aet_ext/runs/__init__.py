"""The run folder, its record and migrations, and the model that a record describes."""
