"""Build the benchmark models, measure them, and print tables in Markdown."""

import argparse
import os
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.workloads import KERAS, PRETRAINED, RECURRENT, Folder

TABLES = {
    "speed": (*PRETRAINED, *KERAS),
    "tuned": (*PRETRAINED, *KERAS),
    "grid": (*PRETRAINED, *KERAS, *RECURRENT),
    "peers": KERAS,
    "cost": ("minilm", "distilgpt2"),
    "large-graph": ("residual", "scaled", "transformer"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, help="default: all of them")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of the table's rows")
    parser.add_argument("--models", type=Path, default=Path("build/benchmarks/models"))
    parser.add_argument("--results", type=Path, default=Path("build/benchmarks/results"))
    parser.add_argument("--exporter", type=Path, default=Path(".venv-export/bin/python"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known := TABLES.get(arguments.table, ())):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(known)}")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from benchmarks import suite

    measures = {
        "speed": suite.measure_speed,
        "tuned": partial(suite.measure_speed, tunes=True),
        "grid": suite.measure_grid,
        "peers": suite.measure_peers,
        "cost": suite.measure_cost,
        "large-graph": suite.measure_large_graph,
    }
    folder = Folder(arguments.models, arguments.results, arguments.exporter)
    for table in [arguments.table] if arguments.table else TABLES:
        _print_table(
            table, arguments.names or TABLES[table], partial(measures[table], folder=folder)
        )


def _print_table(title: str, names: Iterable[str], measure: Callable[[str], dict]) -> None:
    """A dash is a tool that failed, or whose result was wrong."""
    rows = {}
    for name in names:
        rows[name] = row = measure(name)
        if len(rows) == 1:
            print(f"\n| {title} | {' | '.join(row)} |\n| --- |{' --: |' * len(row)}")
        _print_row(name, row.values())
    if rows.keys() >= set(KERAS):
        columns = zip(*(rows[name].values() for name in KERAS), strict=True)
        means = [statistics.geometric_mean(each) if all(each) else None for each in columns]
        _print_row("the seven Keras models, geometric mean", means)


def _print_row(name: str, cells: Iterable[float | None]) -> None:
    print(
        f"| {name} | {' | '.join(f'{cell:.2f}' if cell else '-' for cell in cells)} |", flush=True
    )


if __name__ == "__main__":
    main()
