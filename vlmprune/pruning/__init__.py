"""The engine: calibration statistics, the walk over blocks, masks and steps."""
