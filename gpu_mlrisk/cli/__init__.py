"""The `gpu-mlrisk` command, one module per subcommand."""
