"""In how many graphs each of a plugin's rules has fired."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tfgraft.tools.conformance.checker import Verdict
from tfgraft.tools.conformance.result import RuleRow, Status
from tfgraft_api import Rule
from tfgraft_api.rules.rule_set import ONLY_TUNED
from tfgraft_api.rules.usage import watching_rules


@dataclass
class Coverage:
    rules: dict[str, Rule] = field(default_factory=dict)
    rows: dict[str, RuleRow] = field(default_factory=dict)

    def watch(self, examine: Callable[..., Verdict], *arguments: Any) -> Verdict:
        """Examine one graph, and count the rules that changed it."""
        with watching_rules() as applied:
            verdict = examine(*arguments)
        for name, usage in applied.items():
            self.rules.setdefault(name, usage.rule)
            row = self.rows.setdefault(name, RuleRow(name))
            if usage.has_fired and verdict.changed:
                row.fired += 1
                row.compared += not verdict.obstacle
                row.status = Status.PASSED if row.compared else Status.NOT_COMPARED
                row.reason = ""
            elif usage.reason and not row.fired and row.reason != ONLY_TUNED:
                row.reason = usage.reason
        return verdict
