"""The errors that are the user's to read, as opposed to bugs."""

from tflite_export.runner import InputError

__all__ = ["USER_ERRORS", "ChildError", "ExportError", "InputError"]


class ExportError(RuntimeError):
    """The converter failed, or its file did not pass the gate. Nothing was written."""


class ChildError(RuntimeError):
    """A child process crashed or was killed, as when memory runs out."""


USER_ERRORS = InputError, ExportError, ChildError, OSError
