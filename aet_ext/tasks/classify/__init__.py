"""Classifying: one class for each image. `task.py` declares it."""
