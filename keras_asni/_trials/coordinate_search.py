"""Coordinate search over several noise sites: one `lam` at a time, bracketed and then refined."""

import math
from collections.abc import Sequence
from typing import NamedTuple

BRACKET_FACTOR = 3
"""The ratio between successive values of `lam` until the best one is bracketed."""


class SiteNoise(NamedTuple):
    """A kind of noise and its strength, at every site with one name."""

    site: str
    kind: str
    lam: float


type NoisePlan = tuple[SiteNoise, ...]

type SearchHistory = Sequence[tuple[NoisePlan, float]]
"""Plans with their validation errors, in order. The first plan is empty."""


def select_best_plan(history: SearchHistory) -> NoisePlan:
    """Return the first plan with the lowest error."""
    return min(history, key=lambda entry: entry[1])[0]


def propose_plan(initial_plan: NoisePlan, trial_count: int, history: SearchHistory) -> NoisePlan:
    """Return the next plan to try. The sites of `initial_plan` share `trial_count` equally.

    Each site's noise is added to the best plan of the earlier sites, so a site where no `lam`
    lowers the error gets no noise.
    """
    if not history:
        return ()
    site_index = (len(history) - 1) * len(initial_plan) // trial_count
    first_trial_index = 1 + math.ceil(site_index * trial_count / len(initial_plan))
    noise = initial_plan[site_index]
    if errors := {plan[-1].lam: error for plan, error in history[first_trial_index:]}:
        noise = noise._replace(lam=_propose_lam(errors))
    return (*select_best_plan(history[:first_trial_index]), noise)


def _propose_lam(errors: dict[float, float]) -> float:
    """Step outward from a best `lam` at an edge. Otherwise bisect the wider adjacent interval."""
    lams = sorted(errors)
    best_lam = min(lams, key=errors.__getitem__)
    if best_lam == lams[-1]:
        lam = best_lam * BRACKET_FACTOR
    elif best_lam == lams[0]:
        lam = best_lam / BRACKET_FACTOR
    else:
        index = lams.index(best_lam)
        neighbor = min(
            (lams[index - 1], lams[index + 1]),
            key=lambda other: (-round(abs(math.log(other / best_lam)), 1), errors[other]),
        )
        lam = math.sqrt(best_lam * neighbor)
    return float(f"{lam:.3g}")
