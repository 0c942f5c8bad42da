"""The manual's examples. A finished run stands in for `train`'s fitting, and searches are brief."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import keras_mixers
from keras_mixers import search
from keras_mixers.cli import main
from keras_mixers.cli.parser import build_parser
from tests.helpers import COLOURS, TINY, lifelike, pictures, python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The README's commands are among those of these pages.
RUN = "photos", "board", "export", "python", "distillation", "detection", "search"


def examples(page):
    """Python blocks, and the words of each command of ours."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if language == "python":
            yield text
        elif language == "sh":
            for command in re.split(r"\n| && ", text):
                ours = re.search(r"(keras-mixers|python \S*(runner|detector)\.py) .*", command)
                if ours:
                    yield shlex.split(ours[0], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_links_lead_somewhere(page):
    for example in examples(page):
        if example[0] == "keras-mixers" and "OPTIONS" not in example:
            build_parser().parse_args(example[1:])
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]


@pytest.fixture
def desk(run, detection_run, photos, coco, tmp_path, monkeypatch):
    """A current folder with the files that the examples name."""
    for name, source in {"photos": photos, "more_photos": photos, "coco": coco}.items():
        (tmp_path / name).symlink_to(source)
    (tmp_path / "big").symlink_to(run.folder)
    (tmp_path / "folder").symlink_to(photos / "grün")
    for file in run.tflite_file, run.runner_file, detection_run.folder / "detector.py":
        shutil.copy(file, tmp_path)
    for name in "a.jpg", "photo.jpg":
        shutil.copy(coco / "valid/1.png", tmp_path / name)
    rows = [f"{path},{path.parent.name}" for path in photos.rglob("*.png")]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)

    def copy_a_run(task, new, started):
        finished = detection_run if task.recipe.heads else run
        shutil.copytree(finished.folder, new.folder, dirs_exist_ok=True)

    def narrowed(function, **fixed):
        return lambda *arguments, **options: function(*arguments, **options | fixed)

    monkeypatch.setattr("keras_mixers.jobs.train.train_and_report", copy_a_run)
    brief = {"designs": ["cfnet_tiny"], "size": 32}
    monkeypatch.setattr(search, "write_candidates", narrowed(search.write_candidates, **brief))
    brief |= {"minutes": 0.6, "started": None, "latency_ms": 50, "learning_rate": 0.01}
    monkeypatch.setattr(search, "search", narrowed(search.search, **brief))


@pytest.mark.hub
@pytest.mark.xdist_group("detection")
@pytest.mark.usefixtures("desk", "own_logs", "steady_clock")
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem in RUN], ids=lambda page: page.stem)
def test_the_examples_run(page):
    images, labels = pictures(24, 32)
    model, student = (lifelike("cfnet_a", images, labels, **TINY) for _ in range(2))
    given = {"keras_mixers": keras_mixers, "np": np, "images": images, "labels": labels}
    given |= {"model": model, "teacher": model, "student": student}
    given |= {"frame": images[0], "names": [*COLOURS]}
    for example in examples(page):
        if isinstance(example, str):
            if "def frames" not in example:  # tests/export/test_cameras.py runs those
                exec(example, dict(given))
        elif example[0] == "python":
            assert python(*example[1:]).returncode == 0, example
        else:
            if example[1] == "train":  # a page may give several ways to fill one folder
                shutil.rmtree(example[example.index("--out") + 1], ignore_errors=True)
            main(example[1:])
