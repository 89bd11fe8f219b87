"""Errors, messages, files, seeds and processes: what every other package leans on."""
