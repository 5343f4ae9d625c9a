"""Run the speed benchmarks on each backend, and print Markdown tables.

python -m benchmarks [--tables NAME ...] [--backends NAME ...] [--cpu-time] [--plot PATH]
"""

import argparse
import json
import os
import pkgutil
import subprocess
import sys

type Tables = dict[str, dict[str, dict[str, float]]]
"""Values by caption, row and backend."""

TABLES = {
    "default": "layers.measure_default",
    "sizes": "layers.measure_sizes",
    "options": "layers.measure_options",
    "cholesky": "layers.measure_cholesky",
    "scaling": "layers.measure_scaling",
    "operations": "operations.count_layer_operations",
    "fit": "training.time_fit",
    "marginalized": "training.time_marginalized_dense",
    "semi-supervised": "semi_supervised.time_steps",
}
BACKENDS = ["tensorflow", "tensorflow-xla", "jax", "torch"]


def measure_cells(names: list[str], xla: bool) -> list[tuple[str, str, float]]:
    """Return the caption, row and value of each cell, measured on this process's backend."""
    functions = [pkgutil.resolve_name(f"benchmarks.{TABLES[name]}") for name in names]
    return [cell for function in functions for cell in function(xla)]


def measure_tables(names: list[str], backends: list[str], cpu_time: bool) -> Tables:
    """Measure each backend in its own process, since Keras selects the backend at import."""
    tables: Tables = {}
    clock_name = "process_time" if cpu_time else "perf_counter"
    for backend in backends:
        name, _, xla = backend.partition("-")
        code = (
            "import time, benchmarks.timing\n"
            "from benchmarks.__main__ import json, measure_cells\n"
            f"benchmarks.timing.read_clock = time.{clock_name}\n"
            f"print(json.dumps(measure_cells({names}, {bool(xla)})))"
        )
        environment = {**os.environ, "KERAS_BACKEND": name, "TF_CPP_MIN_LOG_LEVEL": "3"}
        output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        for caption, row, value in json.loads(output.splitlines()[-1]):
            tables.setdefault(caption, {}).setdefault(row, {})[backend] = value
    return tables


def format_table(rows: dict[str, dict[str, float]]) -> str:
    backends = list(next(iter(rows.values())))
    lines = [["", *backends], ["---"] * (len(backends) + 1)]
    lines += [[row, *map(_format_number, values.values())] for row, values in rows.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_number(value: float) -> str:
    digit_count = 0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{digit_count}f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    parser.add_argument("--plot", metavar="PATH", help="save a plot of the `sizes` tables")
    arguments = parser.parse_args()
    if arguments.plot and "sizes" not in arguments.tables:
        parser.error(f"--plot needs `sizes` in --tables. Received: {' '.join(arguments.tables)}")

    tables = measure_tables(arguments.tables, arguments.backends, arguments.cpu_time)
    for caption, rows in tables.items():
        print(f"\n{caption}\n\n{format_table(rows)}")
    if arguments.plot:
        from benchmarks.plots import plot_speedups

        plot_speedups(tables).savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
