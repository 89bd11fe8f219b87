"""Figures, and the page of `aet report`. Private."""
