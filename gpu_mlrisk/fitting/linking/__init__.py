"""Find the assets that others explain almost wholly on held-out days. See docs/linked-assets.md."""
