"""Masks from three painted images, beside a forest and boosting on the same marks."""
