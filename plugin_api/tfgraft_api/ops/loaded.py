"""The ops of the libraries that `--op-library` names. Only child processes load their code."""

from tensorflow.core.framework.op_def_pb2 import OpDef

definitions: dict[str, OpDef] = {}
"""The host fills this in for the length of a run."""
