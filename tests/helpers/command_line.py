"""Run the command line in the test's process."""

from gpu_mlrisk.cli.main import main


def run_cli(*arguments):
    """Return the exit status of `gpu-mlrisk` with `arguments`, which are converted to strings."""
    return main([str(argument) for argument in arguments])
