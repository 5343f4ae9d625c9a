"""The `keras-asni` command."""

import subprocess
import sys

import pandas as pd
import pytest

from keras_asni import __version__
from keras_asni.cli import main
from keras_asni.comparison import load_records
from keras_asni.studies import STUDIES, digits, madelon
from tests.support import ROOT

pytestmark = pytest.mark.once

OPTIONS = {"epochs": 2, "seeds": 2, "search_seeds": 1}


def test_help_lists_the_studies(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    out = capsys.readouterr().out
    assert all(summary in out for summary in STUDIES.values())


@pytest.mark.parametrize("command", [["-m", "keras_asni"], ["keras-asni"]])
def test_command_prints_no_log_lines(command, tmp_path, monkeypatch):
    (tmp_path / "keras-asni").write_text("from keras_asni.cli import main; main()")
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")  # The default on some CPUs.
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    arguments = [sys.executable, *command, "--version"]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == (f"{__version__}\n", "")


def test_unknown_study_error_lists_the_studies(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["study", "imagenet"])
    assert "digits" in capsys.readouterr().err


def test_missing_profile_is_rejected_before_any_study_runs(monkeypatch, capsys):
    monkeypatch.delattr(madelon, "run")
    with pytest.raises(SystemExit, match="2"):
        main(["study", "madelon", "digits", "--profile", "gpu"])
    assert "digits are: quick, paper" in capsys.readouterr().err


@pytest.mark.usefixtures("two_methods")
def test_digits_prints_a_table_and_writes_a_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(digits.PROFILES, "quick", {**OPTIONS, "lams": [0.1], "sites": ["dropout"]})
    main(["study", "digits", "--out", str(tmp_path)])
    assert "gain over none" in capsys.readouterr().out
    assert (pd.read_csv(tmp_path / "digits-quick.csv")["score"] > 0.7).all()
    assert (tmp_path / "digits-quick.png").read_bytes().startswith(b"\x89PNG")


def test_paper_study_writes_table_figure_and_records(tmp_path, monkeypatch, capsys):
    options = {"step_count": 20, "seed_count": 1, "search_seed_count": 1, "lams": (0.1,)}
    monkeypatch.setitem(madelon.PROFILES, "quick", {madelon.Problem(100, 0): options})
    main(["study", "madelon", "--out", str(tmp_path)])
    out, err = capsys.readouterr()
    assert "as in the paper" in out
    assert err == ""  # No progress bar goes into a pipe.
    table = pd.read_csv(tmp_path / "madelon-100-0-quick.csv", index_col="method")
    assert table.at["asni", "paper"] == 0.68
    assert {record["method"] for record in load_records(tmp_path)} == set(table.index)
    assert (tmp_path / "madelon-100-0-quick.png").read_bytes().startswith(b"\x89PNG")
