"""Finding the largest size at which each design fits the budget, with few timings."""

from collections.abc import Mapping, Sequence

from keras_mixers.search.latency.space import FAVOURITE, LIGHTEST, Candidate
from keras_mixers.search.latency.stopwatch import Stopwatch
from tflite_export.errors import InputError

HEADROOM = 0.96  # of the budget: timing a file again moves it by a few percent
FIRST_SIZE = 128  # not below 96, where CFNet takes a finer stem and is slower again
FAVOURITES_LEAST_SIZE = 64  # below this, a lighter design may well beat it
Ladders = Mapping[str, Sequence[Candidate]]  # each design's candidates, the smallest first


def require_reachable(ladders: Ladders, budget: float, stopwatch: Stopwatch) -> None:
    """Refuses a budget that not even the fastest candidate meets."""
    if not ladders:
        raise InputError(
            f"{stopwatch.file}: it times none of this search's candidates. "
            "Run `keras-mixers candidates` with the same data and options"
        )
    lightest = [name for name in LIGHTEST if name in ladders] or [*ladders]
    for names in lightest[:1], lightest:  # the first nearly always settles it
        stopwatch.measure([ladders[name][0] for name in names])
        timed = [c for ladder in ladders.values() for c in ladder if c in stopwatch]
        fastest = min(timed, key=stopwatch.__getitem__)
        if stopwatch[fastest] <= HEADROOM * budget:
            return
    raise InputError(
        f"no candidate meets {budget:g} ms with {1 - HEADROOM:.0%} to spare. The fastest, "
        f"{fastest}, takes {stopwatch[fastest]:.3g} ms on {stopwatch.times.machine}"
    )


def favourite(ladders: Ladders, budget: float, stopwatch: Stopwatch) -> list[Candidate]:
    """Returns the favourite design alone if it has to shrink to fit the budget, or else nothing.

    Heavier designs have to shrink further and then lose, but a brief trial can put one ahead.
    """
    ladder = ladders.get(FAVOURITE, [])
    fitting = shortlist({FAVOURITE: ladder}, budget, 1, stopwatch)
    return [c for c in fitting if FAVOURITES_LEAST_SIZE <= c.size < ladder[-1].size]


def shortlist(ladders: Ladders, budget: float, count: int, stopwatch: Stopwatch) -> list[Candidate]:
    """Returns the first `count` designs that fit the budget, each at its largest size that does."""
    limit = HEADROOM * budget
    while True:
        fitting, probes = list[Candidate](), list[Candidate]()
        for ladder in ladders.values():
            best, probe = _climb(ladder, limit, stopwatch)
            if len(fitting) + len(probes) < count and (found := probe or best):
                (probes if probe else fitting).append(found)
        if not probes:
            return fitting
        stopwatch.measure(probes)


def _climb(
    ladder: Sequence[Candidate], limit: float, stopwatch: Stopwatch
) -> tuple[Candidate | None, Candidate | None]:
    """Returns the largest candidate that is known to fit, and a larger one worth timing next."""
    timed = [c for c in ladder if c in stopwatch]
    best = max((c for c in timed if stopwatch[c] <= limit), key=lambda c: c.size, default=None)
    floor = best.size if best else 0
    over = next((c for c in timed if c.size > floor), None)
    between = [c for c in ladder if floor < c.size < (over.size if over else 10**4)]
    if not (between and timed):
        return best, min(between, key=lambda c: abs(c.size - FIRST_SIZE), default=None)
    # Time goes roughly with the area. That only picks what to time next.
    nearest = min(filter(None, (best, over)), key=lambda c: abs(stopwatch[c] / limit - 1))
    guess = nearest.size * (limit / stopwatch[nearest]) ** 0.55
    likely = [c for c in between if c.size <= 1.03 * guess]
    return best, likely[-1] if likely else None if best else between[0]
