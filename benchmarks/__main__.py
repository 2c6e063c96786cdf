"""Build the benchmark models, measure them, and print tables in Markdown."""

import argparse
import os
import statistics
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks.workloads import (
    KERAS,
    NOTHING_TO_SKIP,
    OTHER_ENCODERS,
    OUTSIDE_THE_MEAN,
    OVER_OPENVINO,
    PRETRAINED,
    RECURRENT,
    SERVED,
    Folder,
)

TABLES = {
    "served": (*SERVED, *OTHER_ENCODERS),
    "nothing-to-skip": NOTHING_TO_SKIP,
    "speed": (*PRETRAINED, *KERAS),
    "tuned": (*PRETRAINED, *KERAS),
    "grid": (*PRETRAINED, *KERAS, *RECURRENT),
    "peers": KERAS,
    "cost": ("minilm", "distilgpt2"),
    "many-samples": ("feature_columns",),
    "large-graph": ("residual", "scaled", "transformer"),
}
_SERVED_TABLES = ("served", "nothing-to-skip")
"""These also take any other MODEL.REQUEST whose files are among the models."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, help="default: all of them")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of the table's rows")
    parser.add_argument("--models", type=Path, default=Path("build/benchmarks/models"))
    parser.add_argument("--results", type=Path, default=Path("build/benchmarks/results"))
    parser.add_argument("--exporter", type=Path, default=Path(".venv-export/bin/python"))
    group = parser.add_argument_group("for served and nothing-to-skip")
    group.add_argument("--reuse", action="store_true", help="keep the results in RESULTS/served")
    group.add_argument("--seconds", type=float, default=3, help="for each timing")
    group.add_argument("--baseline", type=Path, help="compare with the results in this folder")
    arguments = parser.parse_args()
    known = TABLES.get(arguments.table, ())
    for name in arguments.names:
        is_at_hand = (
            arguments.table in _SERVED_TABLES and (arguments.models / f"{name}.npz").exists()
        )
        if name not in known and not is_at_hand:
            parser.error(f"there is no row {name}; choose from {', '.join(known)}")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from benchmarks import served, suite

    measures = {
        "speed": suite.measure_speed,
        "tuned": partial(suite.measure_speed, tunes=True),
        "grid": suite.measure_grid,
        "peers": suite.measure_peers,
        "cost": suite.measure_cost,
        "many-samples": suite.measure_many_samples,
        "large-graph": suite.measure_large_graph,
    }
    folder = Folder(arguments.models, arguments.results, arguments.exporter, arguments.reuse)
    for table in [arguments.table] if arguments.table else TABLES:
        names = arguments.names or TABLES[table]
        if table == "served":
            rows = served.measure_served(names, folder, arguments.seconds)
        elif table == "nothing-to-skip":
            rows = served.measure_nothing_to_skip(
                names, folder, arguments.seconds, arguments.baseline
            )
        else:
            rows = ((name, measures[table](name, folder=folder)) for name in names)
        _print_table(table, rows)


def _print_table(title: str, measured: Iterable[tuple[str, dict]]) -> None:
    """A dash is a tool that failed, or whose result was wrong."""
    rows = {}
    for name, row in measured:
        rows[name] = row
        if len(rows) == 1:
            print(f"\n| {title} | {' | '.join(row)} |\n| --- |{' --: |' * len(row)}")
        _print_row(name, row.values())
    if rows.keys() >= set(KERAS):
        columns = zip(*(rows[name].values() for name in KERAS), strict=True)
        means = [statistics.geometric_mean(each) if all(each) else None for each in columns]
        _print_row("the seven Keras models, geometric mean", means)
    counted = (rows[name] for name in SERVED if name in rows and name not in OUTSIDE_THE_MEAN)
    if both_ran := [row for row in counted if row.get(OVER_OPENVINO)]:
        mean = statistics.geometric_mean(row[OVER_OPENVINO] for row in both_ran)
        print(f"\nOver OpenVINO, the geometric mean of {len(both_ran)} rows is {mean:.2f}.")


def _print_row(name: str, cells: Iterable[float | None]) -> None:
    print(
        f"| {name} | {' | '.join(f'{cell:.2f}' if cell else '-' for cell in cells)} |", flush=True
    )


if __name__ == "__main__":
    main()
