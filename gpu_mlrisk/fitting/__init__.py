"""Fit a risk model to returns. `pipeline.fit_model` is the entry point."""
