"""The two experiments of the connectedness paper, and its baselines."""
