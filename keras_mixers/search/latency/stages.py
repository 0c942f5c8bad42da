"""The search's trials in order: two rounds that drop the weak, and then the winner's long run."""

import tempfile
from collections.abc import Sequence
from typing import Any

import keras_tuner

from keras_mixers.search.calling_tuner import CallingTuner
from keras_mixers.search.latency.ledger import Ledger, SettingsFor, Trial, ranked
from keras_mixers.search.latency.space import Candidate

ROUNDS = "first round", "second round"
FINALISTS = 3
# As shares of the whole search: each trial's training, and the point where a round admits no more.
TRAINING = 1 / 150, 1 / 60
CLOSING = 0.3, 0.45

CLOSE = 0.03  # frozen features that are further behind the best seldom catch up in training

ALONE = "alone"
TEACHER, DISTILLED = "teacher", "distilled"  # a search of format 1 may have run these before a kill


def entrants(minutes: float, pretrained: bool) -> int:
    """Returns how many candidates a search of that length has time to export, time and try.

    Fewer enter if they are pretrained, since the first few designs then win.
    """
    return max(2, round(minutes * (0.25 if pretrained else 0.4)))


def halve(
    candidates: Sequence[Candidate], ledger: Ledger, minutes: float, settings_for: SettingsFor
) -> list[Trial]:
    """Runs the rounds of successive halving, and returns the last one's trials, the best first.

    `settings_for` gives the keywords of `train` for a candidate.
    """
    oracle = Halving(candidates, ledger, minutes)

    def run(hp: keras_tuner.HyperParameters) -> float:
        candidate, index = candidates[hp["candidate"]], hp["round"]
        settings = settings_for(candidate) | {"minutes": TRAINING[index] * minutes}
        frozen = index == 0 and bool(settings["pretrained"])
        trial = ledger.complete(Trial(ROUNDS[index], candidate, settings, True, frozen=frozen))
        return trial["val_accuracy"]

    with tempfile.TemporaryDirectory() as scratch:  # the ledger is the record that lasts
        CallingTuner(oracle, scratch, run).run_all()
    return ranked(ledger.at(ROUNDS[-1]) or ledger.at(ROUNDS[0]))


class Halving(keras_tuner.Oracle):
    """An oracle that tries every candidate briefly, and then the best few for longer."""

    def __init__(self, candidates: Sequence[Candidate], ledger: Ledger, minutes: float) -> None:
        space = keras_tuner.HyperParameters()
        space.Int("candidate", 0, len(candidates))
        space.Int("round", 0, len(ROUNDS) - 1)
        super().__init__(keras_tuner.Objective("val_accuracy", "max"), hyperparameters=space)
        self.candidates, self.ledger, self.minutes = list(candidates), ledger, minutes

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        first, second = map(self.ledger.at, ROUNDS)
        # Frozen features say too little to part two candidates that are close.
        count = len(first) if all(t.frozen for t in first) else len(first) // 2
        ahead = ranked(first)[: min(FINALISTS, count)]
        best = [t.candidate for t in ahead if not t.frozen or t.merit >= ahead[0].merit - CLOSE]
        for index, entered in enumerate([self.candidates, best if len(best) > 1 else []]):
            done = [trial.candidate for trial in (first, second)[index]]
            waiting = [candidate for candidate in entered if candidate not in done]
            has_time = self.ledger.minutes < CLOSING[index] * self.minutes
            # A round that has begun needs two trials to say anything.
            if waiting and (has_time or len(done) == 1 or not first):
                values = {"candidate": self.candidates.index(waiting[0]), "round": index}
                return {"status": "RUNNING", "values": values}
        return {"status": "STOPPED", "values": None}


def finish(winner: Candidate, ledger: Ledger, minutes: float, settings_for: SettingsFor) -> None:
    """Spends the remaining time on the winner."""
    time = {"minutes": max(minutes - ledger.minutes, minutes / 10)}
    ledger.complete(Trial(ALONE, winner, settings_for(winner) | time, brief=False))
