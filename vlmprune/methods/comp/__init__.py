"""CoMP (CVPR 2026): heads, channels and tokens are pruned in stages, each by the mode that has cost the least."""
