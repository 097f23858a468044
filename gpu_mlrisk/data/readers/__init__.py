"""Parsers that convert files and frames of any supported layout to numeric tables."""
