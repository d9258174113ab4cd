"""The one training loop, on which every trained method runs."""
