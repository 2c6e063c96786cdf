"""What both the terminal and the page say about a run."""

from tfgraft.driver.summary import ModelStatistics, Report
from tfgraft.model.formatting import counted, some

_FROZEN, _DROPPED = "Variables frozen", "Saved functions dropped"


def changed_ops(before: ModelStatistics, after: ModelStatistics) -> list[tuple[str, int, int]]:
    """Each op whose count changed, with both counts, the largest change first."""
    counts = {op: (before.ops.get(op, 0), after.ops.get(op, 0)) for op in before.ops | after.ops}
    changed = [(op, old, new) for op, (old, new) in counts.items() if old != new]
    return sorted(changed, key=lambda row: (-abs(row[2] - row[1]), row[0]))


def listings(report: Report) -> dict[str, list[str]]:
    """The lists of names that the user should know of, by their titles."""
    sized = [name for name in report.guarded_inputs if name not in report.rank_checked_inputs]
    lists = {
        _FROZEN: report.frozen_variables,
        _DROPPED: report.dropped_functions,
        "Kept in float32, as compressing them cost too much accuracy": report.float_weights,
        "Shape check added, so these inputs need their declared sizes": sized,
        "Rank check added, so these inputs need their declared rank": report.rank_checked_inputs,
        "The result needs the kernels of this library wherever it runs": report.libraries,
    }
    return {title: names for title, names in lists.items() if names}


def remarks(report: Report, verbose: bool) -> list[str]:
    """What the user should know about the result, a sentence each."""
    lists = listings(report)
    if verbose:
        return [*(f"{title}: {', '.join(names)}." for title, names in lists.items()), *report.notes]
    # What is frozen works as before, but a call of a dropped function fails.
    lists.pop(_FROZEN, None)
    dropped = len(lists.pop(_DROPPED, ()))
    loss = [f"The result lacks {counted(dropped, 'saved function')}, which --verbose lists."]
    lines = [f"{title}: {some(names)}." for title, names in lists.items()]
    return [*lines, *(loss if dropped else ()), *report.notes]


def percent(before: int, after: int) -> str:
    return f"{after / before - 1:+.0%}" if before else ""
