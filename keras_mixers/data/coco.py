"""COCO folders, as COCO itself, CVAT, Label Studio and Roboflow lay them out."""

import logging
import mmap
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from keras_mixers.data.annotations import Annotations, Entry
from keras_mixers.data.dataset import Split, listed
from keras_mixers.data.folders import SPLITS
from keras_mixers.data.parallel import in_threads
from keras_mixers.data.scenes import Scene, Scenes, SceneSet, rectangle
from tflite_export.errors import InputError
from tflite_export.runner import image_shape, is_hidden

log = logging.getLogger(__name__)


def read_coco(root: Path) -> SceneSet | None:
    """Nothing, if the folder has no annotation file."""
    files = {path: Annotations(path) for path in _annotation_files(root)}
    if not files:
        return None
    ids: dict[str, int] = {}
    for path in sorted(files, key=lambda path: _split_of(root, path) != "train"):
        ids |= {name: number for number, name in files[path].names.items() if name not in ids}
    classes, found = list(ids), dict[str, dict[str, Scene]]()
    for path, file in files.items():
        scenes = found.setdefault(_split_of(root, path), {})
        for source, scene in _read(root, file, classes):
            if scenes.setdefault(source, scene) is not scene:
                raise InputError(f"{path}: {source} is listed twice in one split")
    splits: dict[str, Split] = {
        name: Scenes.of(list(scenes), list(scenes.values()))
        for name, scenes in found.items()
        if scenes
    }
    if not any(split.present for split in splits.values()):
        raise InputError(f"{root}: no objects are annotated in {listed([*files])}")
    _outline_boxes(root, splits)
    return SceneSet(str(root), classes, splits, category_ids=list(ids.values()))


def _annotation_files(root: Path) -> list[Path]:
    folders = [f for f in root.glob("*/") if f.name == "annotations" or f.name.lower() in SPLITS]
    files = [p for f in [root, *folders] for p in f.glob("*.json") if not is_hidden(p.name)]
    # COCO's own download has captions and keypoints beside these.
    named = [path for path in files if re.search(r"^instances|\.coco\.json$", path.name)]
    return sorted(named or filter(_mentions_annotations, files))


def _mentions_annotations(path: Path) -> bool:
    if path.name == "result.json" and path.with_name("images").is_dir():
        return True
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return all(text.find(key) >= 0 for key in (b'"images"', b'"annotations"', b'"bbox"'))


def _split_of(root: Path, path: Path) -> str:
    words = re.findall("[a-z]+", str(path.relative_to(root)).lower())
    return next((SPLITS[word] for word in words if word in SPLITS), "train")


def _read(root: Path, file: Annotations, classes: list[str]) -> list[tuple[str, Scene]]:
    subset, near = file.path.stem.removeprefix("instances_"), file.path.parent
    options = [near, near / "images", root / subset, root / "images" / subset, root / "images"]
    folders = [folder for folder in [*options, root / "data", root] if folder.is_dir()]

    def read(entry: Entry) -> tuple[str, Scene] | InputError:
        try:
            source = _locate(entry.file_name, folders)
            return source, file.scene(entry, image_shape(source), classes)
        except InputError as error:
            return InputError(f"{entry.file_name}: {error}")

    results = list(in_threads(read, file.entries))
    if problems := [result for result in results if isinstance(result, InputError)]:
        raise InputError(f"{file.path} cannot be used:\n  " + listed(problems, "\n  "))
    if file.flat:
        log.warning("%s: ignoring boxes without area: %s", file.path, listed(file.flat, most=3))
    return [result for result in results if not isinstance(result, InputError)]


def _locate(file_name: str, folders: list[Path]) -> str:
    """Exports often keep a path from the machine that made them, so the bare name is tried too."""
    path = PurePosixPath(file_name.replace("\\", "/"))
    names = [path.name] if path.is_absolute() or ".." in path.parts else [str(path), path.name]
    found = (folder / name for name in names for folder in folders)
    try:
        return str(next(filter(Path.is_file, found)))
    except (StopIteration, OSError):
        raise InputError("no such image") from None


def _outline_boxes(root: Path, splits: dict[str, Split]) -> None:
    """Where nothing has an outline, the boxes stand in for masks."""
    scenes = [scene for split in splits.values() for scene in split.labels]
    if all(one.outline is None for scene in scenes for one in scene.instances):
        log.warning("%s has boxes but no outlines, so each mask is its whole box", root)
        for scene in scenes:
            scene.instances[:] = [replace(o, outline=rectangle(o.box)) for o in scene.instances]
