"""Segmenting: one class for each pixel."""
