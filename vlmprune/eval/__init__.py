"""Task kinds and their metrics."""
