"""The `keras-asni` command."""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from keras_asni._version import __version__
from keras_asni.studies import PROFILES, STUDIES, DataUnavailableError


def _create_parser() -> argparse.ArgumentParser:
    listing = "studies:\n" + "\n".join(f"  {name:17}{summary}" for name, summary in STUDIES.items())
    parser = argparse.ArgumentParser(
        prog="keras-asni",
        description="Structured noise injection for Keras 3.",
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    study = parser.add_subparsers(dest="command", required=True).add_parser(
        "study",
        help="compare ASNI with dropout on public data",
        description="Compare ASNI with dropout on public data. An interrupted study resumes.",
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    study.add_argument(
        "names", nargs="+", choices=STUDIES, metavar="NAME", help="the studies to run"
    )
    study.add_argument("--profile", choices=PROFILES, default="quick", help="default: quick")
    study.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for runs, tables and figures; default: results/NAME",
    )
    study.add_argument("--jobs", type=int, metavar="N", help="runs to train at once; default: 1")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _create_parser()
    arguments = parser.parse_args(argv)
    if arguments.jobs == 0:
        parser.error("--jobs must be a number of runs, or -1 for one on each core")
    studies = {n: importlib.import_module(f"keras_asni.studies.{n}") for n in arguments.names}
    for name, study in studies.items():
        if arguments.profile not in study.PROFILES:
            parser.error(f"the profiles of {name} are: {', '.join(study.PROFILES)}")
    for name, study in studies.items():
        output_directory = (arguments.out or Path("results", name)).expanduser()
        try:
            _run_study(study, arguments.profile, output_directory, arguments.jobs)
        except (DataUnavailableError, OSError) as error:
            parser.exit(1, f"keras-asni: {error}\n")
        except KeyboardInterrupt:
            parser.exit(130, f"\nStopped. The same command resumes from {output_directory}.\n")


def _run_study(study: ModuleType, profile: str, output_directory: Path, n_jobs: int | None) -> None:
    for name, result in study.run(profile, output_directory, n_jobs).items():
        table_path = output_directory / f"{name}-{profile}.csv"
        figure_path = output_directory / f"{name}-{profile}.png"
        print(f"\n{name}\n\n{result}\n")
        result.summary().to_csv(table_path)
        result.plot().savefig(figure_path, dpi=150)
        print(f"Wrote {table_path} and {figure_path}")
