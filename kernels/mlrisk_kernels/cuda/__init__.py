"""The `cuda` back end. Every floating-point sum has a fixed order; only integers use atomics."""
