"""Tether: one-shot pruning that keeps every layer tied to the dense model's activations. See docs/tether.md."""
