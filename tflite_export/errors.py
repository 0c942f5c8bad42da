"""The errors that are the user's to read, as opposed to bugs."""

from tflite_export.runner import InputError

__all__ = ["ExportError", "InputError"]


class ExportError(RuntimeError):
    """The converter failed, or its file did not pass the gate. Nothing was written."""
