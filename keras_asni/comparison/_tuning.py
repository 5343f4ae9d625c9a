"""The search for each method's `lam`. It reads validation scores only."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_asni._trials.grid_search import LAM_LIMITS, Grid
from keras_asni._trials.selection import Criterion

COMBINED = "combined"
MAX_EXTENSION_COUNT = 2
"""The number of values by which a grid can grow at either end."""

type Rank = tuple[int, float, float]
"""Lower is better: the number of diverged runs, the validation score, and the validation loss."""


class Setting(NamedTuple):
    """A row of the comparison at given strengths.

    `lams` pairs each regularizer with its strength. It is empty for a baseline, and has an input
    and a hidden noise for `COMBINED`.
    """

    method: str
    lams: tuple[tuple[str, float], ...] = ()

    @classmethod
    def from_lam(cls, method: str, lam: float) -> "Setting":
        return cls(method, ((method, lam),))

    @property
    def lam(self) -> float | None:
        return self.lams[0][1] if len(self.lams) == 1 else None


class PlannedRun(NamedTuple):
    setting: Setting
    seed: int


class SeedGroup(NamedTuple):
    """Seeds that share one choice of `lam`: all the seeds of a test set, or one fold's."""

    search_seeds: Sequence[int]
    scored_seeds: Sequence[int]


type Records = Mapping[PlannedRun, Any]


@dataclass(frozen=True)
class LamSearch:
    """Proposes runs in rounds, from the records of the earlier rounds.

    Each group of seeds has its own search, so no fold's choice depends on that fold's test rows.

    Attributes:
        baselines: The methods that have no `lam`. The first has no regularizer.
        grids: The values of `lam` for each other method.
        combined_methods: The input methods and the hidden methods whose best two are combined, or
            an empty tuple.
    """

    baselines: Sequence[str]
    grids: Mapping[str, Grid]
    combined_methods: tuple[Sequence[str], ...]
    seed_groups: Sequence[SeedGroup]
    criterion: Criterion

    @property
    def methods(self) -> list[str]:
        return [*self.baselines, *self.grids] + [COMBINED] * bool(self.combined_methods)

    def propose_runs(self, records: Records) -> list[PlannedRun]:
        """Return the runs that can start now, in the order of `methods`."""
        runs: list[PlannedRun] = []
        for method in self.methods:
            if method == COMBINED and runs:
                break
            for group in self.seed_groups:
                setting, is_final = self._resolve_setting(method, group, records)
                seeds = group.scored_seeds if is_final else group.search_seeds
                runs += [run for seed in seeds if (run := PlannedRun(setting, seed)) not in records]
            if runs and method == self.baselines[0]:  # Every search compares with this baseline.
                break
        return runs

    def select_runs(self, records: Records) -> dict[str, list[PlannedRun]]:
        """Return each method's scored runs, in seed order, once the search is finished."""
        selected = {}
        for method in self.methods:
            runs = [
                PlannedRun(self._resolve_setting(method, group, records)[0], seed)
                for group in self.seed_groups
                for seed in group.scored_seeds
            ]
            selected[method] = sorted(runs, key=lambda run: run.seed)
        return selected

    def rank_runs(self, runs: Sequence[PlannedRun], records: Records) -> Rank:
        scores = [records[run]["validation"] for run in runs if not records[run]["diverged"]]

        def compute_mean(name: str, sign: int) -> float:
            values = [math.inf if s.get(name) is None else sign * s[name] for s in scores]
            # Rounding makes equal accuracies tie, whatever their order of summation.
            return float(f"{statistics.fmean(values or [math.inf]):.6g}")

        score = compute_mean(self.criterion.metric, -self.criterion.sign)
        return len(runs) - len(scores), score, compute_mean("loss", 1)

    def _resolve_setting(
        self, method: str, group: SeedGroup, records: Records
    ) -> tuple[Setting, bool]:
        """Return the next setting to try and False, or the selected setting and True."""

        def rank_setting(setting: Setting) -> Rank | None:
            runs = [PlannedRun(setting, seed) for seed in group.search_seeds]
            return self.rank_runs(runs, records) if all(run in records for run in runs) else None

        if method in self.baselines:
            return Setting(method), True
        if method == COMBINED:
            best = [
                min(
                    (self._resolve_setting(name, group, records)[0] for name in names),
                    key=lambda setting: rank_setting(setting) or (),
                )
                for names in self.combined_methods
            ]
            return Setting(method, tuple(setting.lams[0] for setting in best)), True
        ranks: dict[float, Rank] = {}
        baseline_rank = rank_setting(Setting(self.baselines[0]))
        assert baseline_rank is not None
        while (lam := propose_lam(self.grids[method], ranks, baseline_rank)) is not None:
            if (rank := rank_setting(Setting.from_lam(method, lam))) is None:
                return Setting.from_lam(method, lam), False
            ranks[lam] = rank
        return Setting.from_lam(method, min(sorted(ranks), key=ranks.__getitem__)), True


def propose_lam(grid: Grid, ranks: Mapping[float, Rank], baseline_rank: Rank) -> float | None:
    """Return the next `lam` to try, or None if the best one is bracketed.

    The search starts at the middle of `grid`, and tries the neighbors of the best value. It skips
    the values beyond one that is worse, and extends the grid while an edge beats the baseline.
    """
    if not ranks:
        return grid[(len(grid) - 1) // 2]
    best_lam = min(sorted(ranks), key=ranks.__getitem__)
    beats_baseline = ranks[best_lam] < baseline_rank
    lams = extend_grid(grid) if beats_baseline else grid
    index = lams.index(best_lam)
    # If the score is unimodal in `lam`, a value that loses to `lam = 0` is already too large.
    stronger = lams[index + 1 : index + 2] if beats_baseline or index == 0 == len(ranks) - 1 else ()
    neighbors = (*stronger, *lams[max(index - 1, 0) : index])
    return next((lam for lam in neighbors if lam not in ranks), None)


def extend_grid(grid: Grid) -> Grid:
    """Continue `grid` at both ends with its mean ratio. A single value is not extended."""
    if len(grid) == 1:
        return grid
    ratio, powers = (grid[-1] / grid[0]) ** (1 / (len(grid) - 1)), range(1, MAX_EXTENSION_COUNT + 1)
    added = [grid[0] / ratio**power for power in powers]
    added += [grid[-1] * ratio**power for power in powers]
    rounded = (float(f"{lam:.{1 if ratio > 2.5 else 3}g}") for lam in added)
    return tuple(sorted({*grid, *(x for x in rounded if LAM_LIMITS[0] <= x <= LAM_LIMITS[1])}))


def pool_settings(settings: Sequence[Setting]) -> Setting:
    """Return one setting for those of the folds: each part's modal method, at its median `lam`."""
    lams = []
    for parts in zip(*(setting.lams for setting in settings), strict=True):
        ((method, _),) = Counter(name for name, _ in parts).most_common(1)
        lams.append((method, statistics.median_low(lam for name, lam in parts if name == method)))
    return Setting(settings[0].method, tuple(lams))
