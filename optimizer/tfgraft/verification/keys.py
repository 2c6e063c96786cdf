"""The values that a graph singles out in an input: its tables' keys, and what it compares with."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.verification.features import PARSERS, features_of
from tfgraft.verification.lookups import FINDS, MAX_KEYS, LookupLog, Site
from tfgraft.verification.tracing import Traced, VariableReader, uses_as_key

_COMPARISONS = ("Equal", "NotEqual", "ListDiff")


@dataclass
class KeyUses:
    """Of one input, or of one feature of a record."""

    sites: list[Site] = field(default_factory=list)
    constants: list[NDArray[Any]] = field(default_factory=list)
    features: dict[bytes, KeyUses] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.sites or self.constants or self.features)

    def count(self) -> int:
        """How many lookups it reaches."""
        return len(self.sites) + sum(feature.count() for feature in self.features.values())

    def reaches(self, sites: Sequence[Site]) -> bool:
        return any(site in sites for site in self.sites) or any(
            feature.reaches(sites) for feature in self.features.values()
        )

    def pools(self, log: LookupLog | None) -> list[NDArray[Any]]:
        """The keys of each table, as far as they are known yet, and the constants of each type."""
        pools = [keys for site in self.sites for keys in (log.keys_at(site) if log else ())]
        for are_text in (True, False):
            if flat := [c.ravel() for c in self.constants if (c.dtype == object) == are_text]:
                pools.append(np.unique(np.concatenate(flat))[:MAX_KEYS])
        return pools

    def most_pools(self, log: LookupLog | None) -> int:
        return max([len(self.pools(log)), *(f.most_pools(log) for f in self.features.values())])

    def pick(
        self, log: LookupLog | None, turn: int, count: int, dtype: np.dtype[Any]
    ) -> NDArray[Any] | None:
        """The pools take turns, and each goes on where it left off."""
        if not (pools := self.pools(log)):
            return None
        visit, position = divmod(turn, len(pools))
        return _converted(np.resize(np.roll(pools[position], -visit * count, 0), count), dtype)


def key_uses(
    start: Traced, read_variable: VariableReader, is_parsed: bool = False, is_decoded: bool = False
) -> KeyUses:
    found = KeyUses()
    for use in uses_as_key(start):
        op = use.node.op
        if op in FINDS and use.index == 1:
            found.sites.append(Site(use.node.graph.function_name or "", use.node.name))
        elif op in _COMPARISONS:
            other = use.operand(1 - use.index, read_variable, rearranged=True)
            if other is not None and other.size and other.dtype.kind in "Oiu":
                found.constants.append(other)
        elif op in PARSERS and use.index == 0 and not is_parsed:
            for feature in features_of(use, read_variable):
                if uses := key_uses(use.result(feature.port), read_variable, is_parsed=True):
                    found.features[feature.key] = uses
        elif op == "DecodeBase64" and not (is_parsed or is_decoded):
            found.features |= key_uses(use.result(), read_variable, is_decoded=True).features
    return found


def _converted(keys: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """A graph may spell a number as text before it looks that up, or the other way round."""
    if dtype.kind == "O":
        return keys if keys.dtype == object else keys.astype(bytes).astype(object)
    with suppress(ValueError, OverflowError):
        return np.array([int(key) for key in keys], np.int64).astype(dtype)
    return None
