"""The command line: argument parsing and printing only."""

import logging
import sys
from collections.abc import Sequence

from keras_mixers.cli.parser import build_parser
from tflite_export.errors import ExportError, InputError


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(arguments))
    log, handler = logging.getLogger("keras_mixers"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [handler], False
    try:
        options.pop("command")(**options)
    except (InputError, ExportError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
