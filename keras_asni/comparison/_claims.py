"""What a finished search shows: each method's scores, and the differences that are significant."""

from collections.abc import Sequence

from keras_asni._trials.statistics import CONFIDENCE, Estimate
from keras_asni.comparison._intervals import ScoreSample, pool_seed_variance
from keras_asni.comparison._methods import IID, NONE, ORIGINAL, SEMI_SUPERVISED_PREFIX
from keras_asni.comparison._tuning import LamSearch, Records

type Pair = tuple[str, str]
"""A method, and the baseline that it is compared with."""

BEST_IID, BEST_SUPERVISED = "<best i.i.d.>", "<best supervised>"
"""Baselines that are resolved on validation data."""


class Findings:
    """The statistical result of a comparison.

    Args:
        search: The finished search.
        records: Its records.
        test_row_count: The number of distinct rows in the test sets.
        pairs: The pairs to test, besides each method against `reference`.

    Attributes:
        selected_runs: Each method's scored runs.
        ranking: The methods, from the best on validation data to the worst.
        reference: The user's own model, or else the model with no noise.
        best_iid: The i.i.d. noise that is best on validation data, or `NONE` if there is none.
        best_supervised: The best method on validation data that uses no unlabeled rows.
        pairs: Every pair that is tested.
        claims: The pairs whose method is better. The probability that any is false is at most 5 %.
        recommended: The best method on validation data of those that beat `reference`, or None.
    """

    def __init__(
        self, search: LamSearch, records: Records, test_row_count: int, pairs: Sequence[Pair] = ()
    ) -> None:
        criterion = search.criterion
        self._sign = criterion.sign
        self.selected_runs = runs = search.select_runs(records)
        self.ranking = sorted(runs, key=lambda method: search.rank_runs(runs[method], records))
        self.reference = ORIGINAL if ORIGINAL in runs else NONE
        iid_methods = [method for method in self.ranking if method in IID]
        self.best_iid = (iid_methods or [NONE])[0]

        self._samples = {
            method: ScoreSample.from_records(
                [records[run] for run in runs[method]], criterion.metric
            )
            for method in runs
        }
        is_proportion = criterion.higher_is_better and not any(
            ((sample.values < 0) | (sample.values > 1)).any() for sample in self._samples.values()
        )
        self._resolution = is_proportion / test_row_count
        self._pooled_variance = pool_seed_variance(list(self._samples.values()))

        self.pairs = [(method, self.reference) for method in runs if method != self.reference]
        supervised = [name for name in self.ranking if not name.startswith(SEMI_SUPERVISED_PREFIX)]
        self.best_supervised = supervised[0]
        resolved = {BEST_IID: self.best_iid, BEST_SUPERVISED: self.best_supervised}
        self.pairs += [(method, resolved.get(baseline, baseline)) for method, baseline in pairs]
        self.pairs = list(dict.fromkeys(self.pairs))
        tail_probability = (1 - CONFIDENCE) / max(len(self.pairs), 1)  # Bonferroni's correction.
        self.claims = [p for p in self.pairs if self.estimate_gain(*p, tail_probability).low > 0]
        better = (method for method in self.ranking if (method, self.reference) in self.claims)
        self.recommended = next(better, None)
        if self.recommended and (NONE, self.reference) in self.claims:
            # Removing the model's own noise may be the whole gain.
            is_needed = self.estimate_gain(self.recommended, NONE).low > 0
            self.recommended = self.recommended if is_needed else NONE

    def estimate_score(self, method: str) -> Estimate:
        return self._samples[method].estimate_mean(self._resolution)

    def estimate_gain(
        self, method: str, baseline: str, tail_probability: float = (1 - CONFIDENCE) / 2
    ) -> Estimate:
        """Return the paired difference, which is positive if `method` is better."""
        differences = self._samples[method].subtract(self._samples[baseline], self._sign)
        if method == baseline:
            return differences.estimate_mean()
        return differences.estimate_mean(self._resolution, self._pooled_variance, tail_probability)
