"""The command line: argument parsing and printing only."""

import logging
import sys
from collections.abc import Sequence

from keras_mixers.cli.parser import build_parser
from tflite_export.errors import ExportError, InputError
from tflite_export.runner import print_any_name

PACKAGES = "keras_mixers", "tflite_export"


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(arguments))
    for log in map(logging.getLogger, PACKAGES):
        log.setLevel(logging.INFO)
        log.handlers, log.propagate = [logging.StreamHandler()], False
    print_any_name()
    try:
        options.pop("command")(**options)
    except (InputError, ExportError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
