"""Corrections to the volatility forecasts of a fitted model."""
