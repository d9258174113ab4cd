"""The mathematics of each baseline."""
