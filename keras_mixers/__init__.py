"""From a folder of photos to a verified int8 model for ARM, on any Keras 3 backend."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from keras_mixers.exporting import export
    from keras_mixers.fusion import fuse
    from keras_mixers.job import train
    from keras_mixers.models import build, list_models
    from keras_mixers.scoring import evaluate

__all__ = ["build", "evaluate", "export", "fuse", "list_models", "train"]

_HOMES = {
    "build": "models",
    "evaluate": "scoring",
    "export": "exporting",
    "fuse": "fusion",
    "list_models": "models",
    "train": "job",
}


def __getattr__(name: str) -> Any:
    """Keras takes seconds to import, so it waits until a function that needs it is asked for."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def _register(keras: Any) -> None:
    """`keras.saving.load_model` must know our classes, whichever package was imported first."""
    import_module(f"{__name__}.layers")
    # These import the layers, which may be half-way through their own import just now.
    for module, name in ("mask_rcnn", "MaskRCNN"), ("pyramid", "AtStride"), ("pyramid", "Lateral"):
        late = wrapt.lazy_import(f"{__name__}.detection.{module}", name)
        keras.saving.get_custom_objects()[f"{__name__}>{name}"] = late


wrapt.register_post_import_hook(_register, "keras")
