"""What is known about each op type. Every set that the modules here define is public."""

from functools import cache

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

from tfgraft_api.ops import loaded as _loaded
from tfgraft_api.ops.declared import Declaration as Declaration
from tfgraft_api.ops.declared import declaration as declaration
from tfgraft_api.ops.declared import declare as declare
from tfgraft_api.ops.portable import *  # noqa: F403
from tfgraft_api.ops.pure import *  # noqa: F403
from tfgraft_api.ops.traits import *  # noqa: F403
from tfgraft_api.ops.traits import WITHOUT_EFFECTS as WITHOUT_EFFECTS


def definition(op: str) -> OpDef | None:
    """An op's definition: TensorFlow's, else an op library's, else a plugin's, else None."""
    try:
        return _registered(op)
    except KeyError:
        declared = declaration(op)
        return _loaded.definitions.get(op) or (declared and declared.op_def)


def is_registered(op: str) -> bool:
    """Whether this TensorFlow knows the op."""
    try:
        _registered(op)
    except KeyError:
        return False
    return True


@cache
def public_names() -> tuple[str, ...]:
    """The ops of stock TensorFlow."""
    return tuple(name for name in dir(tf.raw_ops) if name[0].isupper())


@cache  # Misses raise, so they are not cached: an op library may be loaded later.
def _registered(op: str) -> OpDef:
    if (found := op_def_registry.get(op)) is None:
        raise KeyError(op)
    return found


def is_stateful(op: str) -> bool:
    """Whether a function runs the op even if nothing needs it. An unregistered one may be."""
    op_def = definition(op)
    return op_def is None or op_def.is_stateful


def has_side_effects(op: str) -> bool:
    """Whether running the op may matter even if nothing uses its outputs."""
    return op not in WITHOUT_EFFECTS and not declaration(op)
