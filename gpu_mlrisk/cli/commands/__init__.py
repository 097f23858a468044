"""One module per subcommand, each with `add_options` and `run_command`."""
