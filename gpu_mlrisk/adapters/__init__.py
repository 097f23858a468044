"""Adapters to other portfolio libraries. Each module imports only the library that it adapts."""
