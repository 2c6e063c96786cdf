"""A pass that needs more of a model than its graphs."""

from collections.abc import Callable
from dataclasses import dataclass

from tfgraft.model.model import Model
from tfgraft_api import EXACT
from tfgraft_api.accuracy import Promise


@dataclass(frozen=True, eq=False)
class Transform:
    """Unlike a plugin, it may change signatures, checkpoints and what is preserved."""

    name: str
    apply: Callable[[Model], None]
    accuracy: Promise = EXACT
    is_checked: bool = True
    """False before `preparing`, which drops what may be malformed but is never run."""
