"""The ops of the libraries that `--op-library` names. Only child processes load their code."""

from collections import ChainMap

from tensorflow.core.framework.op_def_pb2 import OpDef

definitions: ChainMap[str, OpDef] = ChainMap()
"""Each run that names libraries has a map in it, for as long as it lasts."""
