"""A run's settings: their schema, the tables that they are written in, and the model that they describe."""
