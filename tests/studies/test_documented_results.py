"""Every headline figure in the README and the docs equals its record."""

import json
import re

import pytest

from keras_asni._trials.statistics import Estimate, estimate_mean
from keras_asni.studies import (
    cifar10,
    cifar100,
    imdb,
    madelon,
    mnist,
    ner,
    pos,
    semi_supervised,
    suite,
    text,
)
from keras_asni.studies.paper import tables
from keras_asni.studies.suite._tasks import TASKS
from tests.support import ROOT

pytestmark = pytest.mark.once

EXPERIMENT_LABELS = {
    **{f"mnist-{width}": f"MNIST, {width:,} units" for width in mnist.TABLE_3},
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    **{
        f"madelon-{features}-{redundant}": f"MADELON, {features:,} features, {redundant} redundant"
        for features, redundant in madelon.TABLES
    },
}


def read_page(path):
    return (ROOT / path).read_text("utf-8")


def assert_page_contains(path, fragments):
    page = " ".join(read_page(path).split())
    assert [fragment for fragment in fragments if fragment not in page] == []


def format_row(*cells):
    return " ".join(f"| {' | '.join(map(str, cells))} |".split())


def format_paper_rows():
    """Return the rows of ASNI against dropout, of ASNI against no noise, and of its accuracy."""
    results = mnist.recorded() | cifar10.recorded() | cifar100.recorded() | madelon.recorded()
    confirmed = mnist.load_confirmed() | madelon.load_confirmed()
    rows = []
    for baseline in ("iid", "none"):
        claims, confirmations = (
            {
                label: r[name].lead("asni", baseline)
                for name, label in EXPERIMENT_LABELS.items()
                if name in r
            }
            for r in (results, confirmed)
        )
        table = tables.verdicts(claims, confirmations=confirmations)
        rows.append([format_row(*row) for row in table.itertuples()])
    table = tables.accuracy({label: results[name] for name, label in EXPERIMENT_LABELS.items()})
    accuracies = table["asni"].unstack().loc[list(EXPERIMENT_LABELS.values())]
    columns = ["paper", "as published", "held out"]
    return [*rows, [format_row(*row) for row in accuracies[columns].itertuples()]]


def format_text_cells():
    results = imdb.recorded()["imdb"], text.recorded()["text"]
    for result in results:
        for _, table in result.summary().groupby("data", sort=False):
            scores = [Estimate(*row) for row in table[["score", "low", "high"]].to_numpy()]
            gains = [Estimate(*row) for row in table[["gain", "gain low", "gain high"]].to_numpy()]
            cells = [
                f"{score:.2f} | {gain:+.2f}" for score, gain in zip(scores, gains, strict=True)
            ]
            yield format_row(f"{scores[0]:.2f}", *cells[1:])


def test_docs_match_the_paper_records():
    dropout_rows, none_rows, accuracy_rows = format_paper_rows()
    assert_page_contains("docs/results.md", dropout_rows + none_rows + accuracy_rows)
    readme_rows = re.findall(r"^\| (?:MNIST|CIFAR|MADELON).*", read_page("README.md"), re.M)
    assert readme_rows
    assert {" ".join(row.split()) for row in readme_rows} <= set(dropout_rows)


def test_docs_match_the_leads_without_stuck_runs():
    results = mnist.load_confirmed()["mnist-32"], mnist.recorded()["mnist-256"]
    leads = [result.without_stuck().lead("asni", "iid").dropna() for result in results]
    assert_page_contains("docs/results.md", [f"{estimate_mean(x):+.2f} without" for x in leads])


def test_docs_match_the_text_records():
    assert_page_contains("docs/results.md", format_text_cells())
    scores = imdb.recorded()["imdb"].summary().loc["bigrams", "score"]
    assert_page_contains(
        "README.md", [f"{scores[method]:.1f} %" for method in ("L2", "+unlabeled")]
    )


def test_docs_match_the_tagging_records():
    summaries = [result.summary() for result in (ner.recorded() | pos.recorded()).values()]
    rows = [
        format_row(
            *summary["test"].map("{:.2f}".format),
            f"{Estimate.from_columns(summary.loc['noising'], 'gain'):+.2f}",
        )
        for summary in summaries
    ]
    assert_page_contains("docs/results.md", rows)
    assert_page_contains("README.md", summaries[0]["test"].drop("none").map("{:.1f} F1".format))


def test_readme_matches_the_quick_start_and_the_speed_table():
    cells = json.loads(read_page("notebooks/quickstart.ipynb"))["cells"]
    outputs = json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)
    (gain,) = re.findall(r"test error by ([\d.]+ ± [\d.]+) points", read_page("README.md"))
    assert gain in outputs
    row = re.search(r"geometric mean, .*? \|(.*)\|", read_page("docs/speed.md"))[1]
    tensorflow, _, jax, torch = map(float, row.split("|"))
    expected = [f"{tensorflow:.1f}x", f"{jax:.1f}x on JAX", f"{torch:.1f}x on PyTorch"]
    assert_page_contains("README.md", expected)


def test_docs_match_the_suite_records():
    result, page = suite.recorded()["suite"], read_page("docs/choosing.md")
    summary, lines = result.summary(), []
    for task in TASKS:
        rows = summary.loc[task].drop("baseline")
        cells = [f"{row.error:.2f} ({row.log_loss:.3f})" for row in rows.itertuples()]
        gains = [Estimate.from_columns(rows.loc[m], "vs_dropout") for m in ("asni", "recipe")]
        cells += [f"{gain:+.1f}" for gain in gains]
        lines.append(f"| {task} | {' | '.join(cells)} |".replace(" (nan)", ""))
    for group, row in result.ratios().iterrows():
        cells = [f"{row[name]:.1f}" for name in ("dropout", "decay", "asni", "recipe")]
        cells += [f"{Estimate.from_columns(row, f'over_{m}'):.2f}" for m in ("dropout", "baseline")]
        lines.append(f"| {group} | {' | '.join(cells)} |")
    assert [line for line in lines if line not in page] == []
    gain = summary.at[("madelon", "recipe"), "vs_dropout"]
    ratio = Estimate.from_columns(result.ratios().loc["all"], "over_dropout")
    assert_page_contains("README.md", [f"by {gain:.0f} % on MADELON", f"{ratio:.2f} times"])


def test_docs_match_the_semi_supervised_records():
    result = semi_supervised.recorded()["semi_supervised"]
    page, readme = map(read_page, ("docs/semi_supervised.md", "README.md"))
    lines = [
        f"| {task} | {label_count} | {' | '.join(f'{error:.1f}' for error in errors)} |"
        for (task, label_count), errors in result.tabulate_means().iterrows()
    ]
    assert [line for line in lines if line not in page] == []
    for method in ("semi-local", "untuned"):
        ratio = f"{result.estimate_gain_ratio(method):.1f}"
        assert ratio in page
        assert ratio in readme
