"""The one place where a shortcut asks whether there is enough work for it to save."""

SCALE = 1.0
"""Multiplies every threshold. Tests set it to zero, so that small graphs get shortcuts too."""
FLOPS_OF_AN_OP = 30_000
"""A matrix product does about this many while the runtime starts one op."""


def pays(work: float, least: float) -> bool:
    """Whether this much work, in any unit, reaches the least that repays a shortcut's overhead."""
    return work >= least * SCALE
