"""Figures. Private."""
