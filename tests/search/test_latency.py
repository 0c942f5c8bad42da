import json
import logging
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import keras_mixers
from keras_mixers.data.readers.sources import open_data
from keras_mixers.models import stages
from keras_mixers.models.registry import with_fields
from keras_mixers.reporting.plots import pareto_front
from keras_mixers.reporting.text import budget_summary
from keras_mixers.search import search, write_candidates
from keras_mixers.search.latency import space, stopwatch
from keras_mixers.search.latency.ledger import Ledger, Trial, ranked
from keras_mixers.search.latency.shortlist import HEADROOM, favourite, shortlist
from keras_mixers.search.latency.space import Candidate
from keras_mixers.search.latency.stages import finish, halve
from keras_mixers.training.run import Run
from keras_mixers.training.state import State
from tests.export.test_arm import ARM_PYTHON
from tests.helpers import SHORT_RUN, write_photos
from tflite_export import InputError
from tflite_export.board.network import Network, latencies

SMALL = {"designs": ["cfnet_tiny", "mixer_tiny"], "pretrained": False}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


class Scripted(Ledger):
    """Its trials take `each` minutes, and score as `accuracy` says."""

    minutes = 0

    def __init__(self, folder, accuracy, each=0):
        super().__init__(Run(folder), None, 0)
        self.accuracy, self.each = accuracy, each

    def complete(self, trial):
        self.minutes += self.each
        trial.scores = {"val_accuracy": self.accuracy(trial), "val_loss": 1, "images": 10**6}
        return self.trials.setdefault(trial.name, trial)


def test_every_design_is_a_valid_model_and_each_field_of_the_papers_varies():
    variants = [with_fields(design.model, design.variant) for design in space.DESIGNS.values()]
    for field in [
        "width",
        "depths",
        "reduction",
        "cmu_ratio",
        "groups",
        "stem_stride",
        "widths",
        "attention",
        "cut",
    ]:
        assert len({getattr(v, field) for v in variants if hasattr(v, field)}) > 1, field


def test_a_model_cut_short_ends_with_that_stage():
    model = keras_mixers.build("mobilenetv2", 3, (64, 64, 3), cut=2)
    assert [stage.shape[1] for stage in stages(model)] == [16, 8] and model.output_shape == (
        None,
        3,
    )


@pytest.mark.hub
def test_a_model_cut_short_keeps_its_pretrained_stages():
    whole, cut = (keras_mixers.build("resnet18", 3, weights="imagenet", cut=n) for n in (None, 2))
    name = "layer2-1--conv2--bn2"
    assert np.array_equal(whole.get_layer(name).kernel, cut.get_layer(name).kernel)


@pytest.mark.parametrize("seed", range(20))
def test_only_candidates_that_were_timed_within_the_budget_are_shortlisted(seed):
    random = np.random.default_rng(seed)
    speeds = dict(zip(space.DESIGNS, 10 ** random.uniform(-5, -2.5, 99), strict=False))

    class Watch(dict):
        def measure(self, candidates):
            self.update({c: 0.02 + speeds[c.design] * c.size**1.9 for c in candidates})

    watch, ladders = Watch(), {name: space.at_each_size(name, (224, 224)) for name in space.DESIGNS}
    chosen = shortlist(ladders, 1, 6, watch)
    assert len(chosen) == 6 and all(watch[c] <= HEADROOM for c in chosen) and len(watch) < 60
    for candidate in chosen:
        watch.measure(ladder := ladders[candidate.design])
        assert candidate == [c for c in ladder if watch[c] <= HEADROOM][-1]


@pytest.mark.parametrize(("budget", "sizes"), [(120, [112]), (300, []), (56, []), (10, [])])
def test_the_favourite_enters_alone_if_it_has_to_shrink_but_not_far(budget, sizes):
    class Watch(dict):
        def measure(self, candidates):
            self.update({c: c.size for c in candidates})

    ladders = {name: space.at_each_size(name, (224, 224)) for name in space.DESIGNS}
    assert favourite(ladders, budget, Watch()) == [Candidate("mobilenetv4", s) for s in sizes]


@pytest.mark.parametrize(("each", "trained"), [(0, [8, 3]), (1.6, [4, 2]), (30, [2, 0])])
def test_only_the_best_get_a_second_round_while_there_is_time(each, trained, tmp_path):
    candidates = [Candidate("cfnet_a", size) for size in (64, 96, 48, 32, 80, 128, 112, 144)]
    ledger = Scripted(tmp_path, lambda trial: trial.candidate.size / 200, each)
    best = halve(candidates, ledger, 20, lambda c: c.settings(False))[0]
    first, second = ledger.at("first round"), ledger.at("second round")
    assert [len(first), len(second)] == trained
    sizes = sorted((trial.candidate.size for trial in first), reverse=True)
    assert [t.candidate.size for t in second] == sizes[
        : len(second)
    ] and best.candidate.size == sizes[0]


@pytest.mark.parametrize(("gap", "finalists"), [(0.01, 3), (0.02, 2), (0.05, 0)])
def test_frozen_features_settle_it_unless_they_are_close(gap, finalists, tmp_path):
    candidates = [Candidate("mobilenetv4", size) for size in (32, 40, 48, 56)]
    ledger = Scripted(tmp_path, lambda trial: gap * trial.candidate.size / 8)
    assert halve(candidates, ledger, 20, lambda c: c.settings(True))[0].candidate.size == 56
    assert [trial.frozen for trial in ledger.trials.values()] == [True] * 4 + [False] * finalists


@pytest.mark.parametrize(("spent", "left"), [(3, 17), (25, 2)])
def test_the_winner_gets_the_time_that_is_left_and_at_least_a_tenth(spent, left, tmp_path):
    ledger = Scripted(tmp_path, lambda _: 0.8)
    ledger.minutes = spent
    finish(Candidate("mobilenetv4", 96), ledger, 20, lambda c: c.settings(True))
    assert [trial.settings["minutes"] for trial in ledger.trials.values()] == [left]


def test_a_brief_trial_that_diverges_comes_last_and_stops_nothing(photos, tmp_path):
    split = open_data(photos).splits["train"]
    dataset = replace(open_data(photos), splits={"train": split, "validation": split})
    settings = SHORT_RUN | {"learning_rate": 1e30, "minutes": 0.05}
    trial = Trial("first round", Candidate("cfnet_tiny", 16), settings, brief=True)
    assert Ledger(Run(tmp_path), dataset, 0).complete(trial)["val_accuracy"] == 0


def test_near_ties_go_to_the_lower_loss():
    scores = [(0.90, 0.5), (0.89, 0.4), (0.80, 0.1)]
    trials = [
        Trial("", None, {}, True, {"val_accuracy": a, "val_loss": b, "images": 200})
        for a, b in scores
    ]
    assert [trials.index(trial) for trial in ranked(trials)] == [1, 0, 2]


def test_a_trial_that_ignores_a_rare_class_does_not_win():
    rows = [(0.97, 0.5), (0.9, 0.88)]
    scores = [{"val_accuracy": a, "val_balanced_accuracy": b} for a, b in rows]
    trials = [Trial("", None, {}, True, own | {"val_loss": 1, "images": 200}) for own in scores]
    assert ranked(trials) == trials[::-1]


def test_the_pareto_front():
    assert pareto_front([(3, 0.9), (1, 0.5), (2, 0.4), (1, 0.6), (4, 0.9)]) == [(1, 0.6), (3, 0.9)]


def test_an_impossible_budget_is_refused_and_its_timing_is_cached(photos, tmp_path, monkeypatch):
    for _ in range(2):
        with pytest.raises(InputError, match=r"The fastest, \w+-32px, takes [\d.]+ ms"):
            search(photos, tmp_path / "run", 1e-4, **SMALL)
        monkeypatch.setattr(stopwatch.child, "started", None)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seed", range(10))
def test_ratios_of_times_hold_while_the_machines_speed_comes_and_goes(seed, monkeypatch):
    random, machine = np.random.default_rng(seed), SimpleNamespace(now=0.0)
    changes = np.cumsum(random.exponential(0.2, 100))

    def taking(seconds):
        def run():
            slowdown = 1 + np.searchsorted(changes, machine.now) % 2
            machine.now += seconds * slowdown

        return SimpleNamespace(rehearse=lambda _: run)

    monkeypatch.setattr(
        "tflite_export.board.network.time", SimpleNamespace(perf_counter=lambda: machine.now)
    )
    for _ in range(10):
        first, *others = latencies([taking(0.002), taking(0.008), taking(0.003)])
        assert np.divide(others, first) == pytest.approx([4, 1.5])


def test_times_from_a_busy_machine_are_corrected_once_it_has_been_seen_idle(monkeypatch):
    def stand_ins(wanted, classes, folder):
        return [folder / f"{stopwatch.name_of(c, classes)}.tflite" for c in wanted]

    def timed_when(slowdown, size):
        monkeypatch.setattr(stopwatch, "latencies", lambda sides, _: [slowdown * s for s in sides])
        watch = stopwatch.Stopwatch(3, None)
        watch.check_pace()
        watch.measure([candidate := Candidate("mobilenetv4", size)])
        return watch[candidate]

    monkeypatch.setattr(stopwatch, "write_stand_ins", stand_ins)
    monkeypatch.setattr(stopwatch, "Network", lambda path, _: int(path.name.split("-")[1][:-2]))
    found = [timed_when(1.5, 64), timed_when(1, 64), timed_when(2, 96)]
    assert found == pytest.approx([1.5 * 64, 64, 96])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latency_ms": "fast"}, "`latency_ms` is 'fast'"),
        ({"epochs": 3}, "`epochs` is not a setting of a search"),
        ({"designs": ["vgg"]}, "no design is named 'vgg'"),
        ({"validation_fraction": 0}, "chooses by validation images"),
        ({"latencies": __file__}, "test_latency.py: damaged, or not written by keras-mixers"),
    ],
)
def test_bad_options_are_named(options, message, photos, tmp_path):
    with pytest.raises(InputError, match=message):
        search(photos, tmp_path / "run", **{"latency_ms": 5} | options)


@pytest.mark.slow
@pytest.mark.usefixtures("steady_clock")
def test_a_killed_search_resumes_and_its_test_images_choose_nothing(tmp_path, caplog):
    """The test images have each other's labels, so whatever suits them fails on the rest."""
    write_photos(tmp_path / "data/train")
    test, out = write_photos(tmp_path / "data/test", 30, seed=1), tmp_path / "run"
    names = sorted(test.iterdir())
    for old, new in zip([*names, test / "x"], [test / "x", *names], strict=True):
        old.rename(new)
    command = [sys.executable, "-m", "keras_mixers", "search", tmp_path / "data", "--out", out]
    command += ["--latency-ms", "5", "--minutes", "3", "--learning-rate", "0.01"]
    command += ["--no-pretrained", "--designs", *SMALL["designs"]]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len([*out.glob("trials/first round*/")]) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    with caplog.at_level(logging.INFO, "keras_mixers"):
        search(tmp_path / "data", out, 5, minutes=3, learning_rate=0.01, **SMALL)
    assert "Resuming the search" in caplog.text and caplog.text.count("first round") == 1
    report = Run(out).report
    assert report["validation_accuracy"] > 0.9 and report["accuracy"] < 0.2
    assert len(report["search"]["trials"]) == 3
    assert not json.loads(Run(out).recipe_file.read_text())["recipe"]["balance"]  # they are even
    assert "this machine, not a board" in budget_summary(report["search"])
    assert latencies([Network(out / "model.tflite", 1)], 0.1)[0] < 5
    assert "led the first round" in (out / "report.html").read_text()
    files = {
        "model.keras",
        "model.tflite",
        "runner.py",
        "recipe.json",
        "report.json",
        "report.html",
    }
    assert {path.name for path in out.iterdir()} == files
    with pytest.raises(InputError, match=r"latency_ms is 5\.0, not 6\.0"):
        search(tmp_path / "data", out, 6, minutes=3, learning_rate=0.01, **SMALL)
    with pytest.raises(InputError, match="holds another run"):
        keras_mixers.train(tmp_path / "data", out=out)


@pytest.mark.arm
@pytest.mark.long
@pytest.mark.usefixtures("steady_clock")
def test_the_round_trip_through_a_board(photos, tmp_path):
    folder = tmp_path / "candidates"
    write_candidates(photos, folder, designs=["cfnet_tiny"], size=96)
    command = [
        ARM_PYTHON,
        "cortex-a53",
        folder / "runner.py",
        folder,
        "--benchmark",
        "--threads",
        "1",
    ]
    subprocess.run(command, check=True, capture_output=True)
    times = json.loads((folder / "latencies.json").read_text())["milliseconds"]
    budget = times["cfnet_tiny-64px-3classes"] / HEADROOM * 1.001
    options = {"minutes": 1, "size": 96, "learning_rate": 0.01, "pretrained": False}
    run = search(photos, tmp_path / "run", budget, folder / "latencies.json", **options)
    found = run.report["search"]
    assert "aarch64" in found["machine"] and found["on_board"]
    assert found["milliseconds"] == times[f"cfnet_tiny-{run.report['size']}px-3classes"] <= budget
    assert run.report["size"] == max(
        int(n.split("-")[1][:-2]) for n, t in times.items() if t <= HEADROOM * budget
    )
    answer = [ARM_PYTHON, "cortex-a53", run.runner_file, run.tflite_file, photos / "赤/2.png"]
    assert "\t赤\t" in subprocess.run(answer, capture_output=True, text=True).stdout


@pytest.mark.hub
@pytest.mark.usefixtures("steady_clock")
def test_a_winner_is_really_probed_and_then_trained(photos, tmp_path):
    dataset = open_data(photos)
    dataset = replace(dataset, splits=dataset.splits["train"].divided({"validation": 0.2}))
    ledger, winner = Ledger(Run(tmp_path), dataset, 0), Candidate("mobilenetv4_cut3", 32)

    def settings_for(candidate):
        return candidate.settings(True) | {"balance": True}

    halve([winner], ledger, 0.3, settings_for)
    finish(winner, ledger, 0.3, settings_for)
    probed, trained = ledger.trials.values()
    assert probed.frozen and not ledger.run_of(probed).checkpoint.exists()
    assert State.load(ledger.run_of(trained).checkpoint).history
    assert min(probed["val_accuracy"], trained["val_accuracy"]) > 0.9
