"""The result of one experiment, beside the paper's figures."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_asni._trials.grid_search import Run
from keras_asni.comparison import Comparison
from keras_asni.comparison._methods import NONE
from keras_asni.studies.paper._config import ExperimentConfig
from keras_asni.studies.paper.runs import PaperRecord, train_model

_CURVE_NAMES = ("step", "validation", "test", "norm", "dead", "sparsity")


class Reproduction(Comparison):
    """A `Comparison` in which both `lam` and the checkpoint are selected on validation data.

    Attributes:
        setting: The experiment's configuration.
        chosen: The records of each method at its selected `lam`, on the scored seeds.
    """

    def __init__(self, config: ExperimentConfig, records: list[PaperRecord]) -> None:
        methods = [NONE, *config.grids]
        records = sorted(records, key=lambda r: (methods.index(r["method"]), r["seed"], r["lam"]))
        super().__init__(records, config.criterion, self._repeat_run, [], config.first_scored_seed)
        self.setting = config
        self.chosen = [records[index] for index in self._scored_runs.index]

    def summary(self) -> pd.DataFrame:
        """Return `Comparison.summary`, with two more columns.

        `as_published` follows the paper: a seed's best test accuracy over every `lam` and
        checkpoint, averaged over the search seeds. `paper` is the paper's own figure.
        """
        runs = self.runs.assign(peak=[max(r["checkpoints"]["test"]) for r in self.records])
        search_runs = runs[runs["seed"] < self.setting.search_seed_count]
        peaks = search_runs.groupby(["method", "seed"])["peak"].max().groupby("method")
        published = pd.Series(self.setting.published_accuracies, dtype=float) / 100
        as_published = peaks.agg(self._criterion.aggregate)
        return super().summary().assign(as_published=as_published, paper=published)

    def curves(self, layer: str | None = None) -> pd.DataFrame:
        """Return the chosen runs' training curves, with a row for each method, seed and step.

        The columns are `validation` and `test` accuracy; or, for a watched layer, its correlation
        `norm`, `dead` units and `sparsity`.
        """
        frames = []
        for record in self.chosen:
            source = record["checkpoints"] if layer is None else record["layers"].get(layer)
            if source:
                frame = pd.DataFrame(
                    {name: source[name] for name in _CURVE_NAMES if name in source}
                )
                frames.append(frame.assign(method=record["method"], seed=record["seed"]))
        return pd.concat(frames, ignore_index=True)

    def measure(self, name: str = "accuracy", layer: str | None = None) -> pd.DataFrame:
        """Return one number for each of the chosen runs, by seed and method.

        `name` is `accuracy`, held out, in %; `early`, the mean test accuracy over the first fifth
        of training; or, for a watched layer at the end of training, `norm`, `dead`, `sparsity`,
        `class_silhouette` or `cluster_silhouette`.
        """

        def get_value(record: PaperRecord) -> Any:
            if layer is not None:
                value = record["layers"].get(layer, {}).get(name)
                return value[-1] if isinstance(value, list) else value
            curve = record["checkpoints"]["test"]
            early = np.mean(curve[: max(1, len(curve) // 5)])
            return 100 * {"accuracy": record["test"]["accuracy"], "early": early}[name]

        values = pd.Series(
            {(r["seed"], r["method"]): get_value(r) for r in self.chosen}, dtype=float
        )
        if values.isna().all():
            raise ValueError(f"No run has the measure {name!r} for layer={layer!r}.")
        return values.unstack()[self.runs["method"].unique()].dropna(how="all")

    def lead(
        self, method: str, over: str, name: str = "accuracy", layer: str | None = None
    ) -> pd.Series:
        """Return the `measure` of `method` minus that of `over`, by seed. `"iid"` is `best_iid`."""
        values = self.measure(name, layer).assign(iid=lambda values: values[self.best_iid])
        return values[method] - values[over]

    def without_stuck(self) -> Self:
        """Return a copy whose `chosen` lacks the runs below half of the best validation accuracy.

        Such a network stayed near chance level, and one of them would dominate a mean or a figure.
        `curves`, `measure` and `lead` read `chosen`. `summary` still counts every run.
        """
        best_accuracy = max(record["validation"]["accuracy"] for record in self.chosen)
        result = copy.copy(self)
        result.chosen = [r for r in self.chosen if r["validation"]["accuracy"] >= best_accuracy / 2]
        return result

    def _repeat_run(self, run: Run) -> Any:
        (step,) = (r["step"] for r in self.records if (r["method"], r["lam"], r["seed"]) == run)
        return train_model(self.setting, run, step)

    def __repr__(self) -> str:
        table = self.summary()[["as_published", "paper"]].dropna(axis=1, how="all")
        table = table.rename_axis(None).to_string(float_format="{:.4f}".format, na_rep="")
        return f"{super().__repr__()}\n\nChosen on the test set, as in the paper:\n{table}"
