"""Specifications, results, errors and storage. Nothing here imports torch."""

__version__ = "0.1.0"
