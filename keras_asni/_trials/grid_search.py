"""Grid search over each method's `lam`, followed by more seeds at the best one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keras_asni._trials.records import RunRecord
from keras_asni._trials.selection import Criterion, select_best_lams, tabulate_runs

type Grid = tuple[float, ...]

LAM_LIMITS = (1e-6, 1e6)
"""No grid is extended beyond these values."""


class Run(NamedTuple):
    """One training run. `lam` is None for a method that has no strength to tune."""

    method: str
    lam: float | None
    seed: int


@dataclass(frozen=True)
class GridSearch:
    """Proposes runs in rounds, from the records of the earlier rounds.

    Attributes:
        baselines: The methods that have no `lam`. They run on every seed.
        grids: The initial values of `lam` for each other method.
        seed_count: The total number of seeds.
        search_seed_count: The number of leading seeds on which every `lam` runs.
        criterion: Selects the best `lam`.
        extend_grids: Add the next decade to a grid while its best `lam` is at an edge.
    """

    baselines: Sequence[str]
    grids: Mapping[str, Grid]
    seed_count: int
    search_seed_count: int
    criterion: Criterion
    extend_grids: bool = False

    def list_possible_runs(self) -> list[Run]:
        """Return the baselines and every `lam` of the initial grids, on every seed."""
        settings: list[tuple[str, float | None]] = [(method, None) for method in self.baselines]
        settings += [(method, lam) for method, grid in self.grids.items() for lam in grid]
        return [Run(*setting, seed) for setting in settings for seed in range(self.seed_count)]

    def propose_runs(self, records: Sequence[RunRecord]) -> list[Run]:
        """Return the runs of the next round, or an empty list if `records` is complete."""
        search_seeds = range(self.search_seed_count)
        if not records:
            return [r for r in self.list_possible_runs() if r.lam is None or r.seed in search_seeds]

        table = tabulate_runs(records, self.criterion)
        best_lams = select_best_lams(table, self.criterion)
        if self.extend_grids:
            grids = table.groupby("method")["lam"].agg(set)
            added = {m: lam for m in self.grids if (lam := _extend_grid(grids[m], best_lams[m]))}
            if added:
                return [Run(*setting, seed) for setting in added.items() for seed in search_seeds]

        finished = {Run(record["method"], record["lam"], record["seed"]) for record in records}
        runs = [Run(m, best_lams[m], seed) for m in self.grids for seed in range(self.seed_count)]
        return [run for run in runs if run not in finished]


def _extend_grid(grid: set[float], best_lam: float) -> float | None:
    """Return the decade beyond `best_lam` if that is at an edge of a grid of several values."""
    if len(grid) == 1 or min(grid) < best_lam < max(grid):
        return None
    lam = float(f"{best_lam * (10 if best_lam == max(grid) else 0.1):.3g}")
    return lam if LAM_LIMITS[0] <= lam <= LAM_LIMITS[1] else None
