"""Where items come from, and how they are sampled and decoded."""
