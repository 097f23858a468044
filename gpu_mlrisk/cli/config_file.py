"""Read the options of a command from a TOML file."""

import argparse
import tomllib
from collections.abc import Callable
from pathlib import Path


def apply_config_file(
    path: Path, options: argparse.Namespace, add_options: Callable[[argparse.ArgumentParser], None]
) -> None:
    """Fill the options that are None from `path`. Its keys are those that `add_options` adds.

    An array is several values. A table, such as ``[bounds]``, repeats the option in the singular
    with each key and its values, before those of the command line. Paths are relative to `path`.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_options(parser)
    try:
        settings = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        arguments = [part for item in settings.items() for part in _format_arguments(*item)]
        configured = vars(parser.parse_args(arguments))
    except (tomllib.TOMLDecodeError, argparse.ArgumentError) as error:
        raise ValueError(f"{path}: {error}") from None
    table_names = {
        key.replace("-", "_") for key, value in settings.items() if isinstance(value, dict)
    }
    for name, value in configured.items():
        current = getattr(options, name)
        if name in table_names:
            setattr(options, name, (value or []) + (current or []))
        elif current is None:
            is_path = isinstance(value, Path)
            setattr(options, name, path.parent / value.expanduser() if is_path else value)


def _format_arguments(key: str, value: object) -> list[str]:
    option = f"--{key.replace('_', '-')}"
    if isinstance(value, bool) or value == []:
        return [option] if value else []
    if isinstance(value, dict):
        rows = ([name, *(row if isinstance(row, list) else [row])] for name, row in value.items())
        return [part for row in rows for part in _format_arguments(key.removesuffix("s"), row)]
    if isinstance(value, list):
        return [
            option,
            *("none" if str(item).lstrip("-") == "inf" else str(item) for item in value),
        ]
    return [f"{option}={value}"]
