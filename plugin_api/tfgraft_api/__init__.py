"""What a plugin author touches, and nothing else."""

from tfgraft_api import analysis, ops
from tfgraft_api.accuracy import EXACT, FAST_MATH, ROUNDING, Accuracy, Lossy
from tfgraft_api.analysis.cost import Cost, node_cost, op_cost
from tfgraft_api.graph import calls
from tfgraft_api.graph.attributes import Attributes, FunctionRef
from tfgraft_api.graph.checks import passed_arguments
from tfgraft_api.graph.compatibility import TooNewError
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.interface import Interface, split_name, suggestion
from tfgraft_api.graph.journal import Event
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import ancestors, bottom_up, reachable
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.size import Dim, Symbol
from tfgraft_api.graph.tensor import Array, DType, Tensor
from tfgraft_api.item import GrapplerItem, RegionEdit, Settings
from tfgraft_api.properties import GraphProperties, TensorProperties
from tfgraft_api.registration import (
    ANY_DEVICE,
    API_VERSION,
    InitGraph,
    OptimizeFunc,
    Optimizer,
    OptimizerConfigs,
    OptimizerRegistrationParams,
    Stage,
    TriState,
)
from tfgraft_api.rules.anchors import Anchors, needs_relay
from tfgraft_api.rules.declaring import declare_op
from tfgraft_api.rules.declining import Decline, decline
from tfgraft_api.rules.defining import define_function
from tfgraft_api.rules.expression import (
    Expr,
    Replacement,
    any_of,
    approx,
    const,
    embedded,
    many,
    op,
    optional,
)
from tfgraft_api.rules.ledger import GROWTH_ALLOWANCE
from tfgraft_api.rules.partitioning import partition
from tfgraft_api.rules.rebuilding import again, in_blocks, rebuild, with_axes
from tfgraft_api.rules.region import Region
from tfgraft_api.rules.rewriter import Rewriter
from tfgraft_api.rules.rule import Rule, alternatives, rule
from tfgraft_api.rules.rule_set import RuleSet
from tfgraft_api.rules.size_reader import SizeReader
from tfgraft_api.rules.transaction import Transaction
from tfgraft_api.status import Code, StatusError

__all__ = [
    "ANY_DEVICE",
    "API_VERSION",
    "EXACT",
    "FAST_MATH",
    "GROWTH_ALLOWANCE",
    "ROUNDING",
    "Accuracy",
    "Anchors",
    "Array",
    "Attributes",
    "Code",
    "Cost",
    "DType",
    "Decline",
    "Dim",
    "Event",
    "Expr",
    "Function",
    "FunctionRef",
    "Graph",
    "GraphProperties",
    "GrapplerItem",
    "InitGraph",
    "Interface",
    "Library",
    "Lossy",
    "Node",
    "OptimizeFunc",
    "Optimizer",
    "OptimizerConfigs",
    "OptimizerRegistrationParams",
    "Region",
    "RegionEdit",
    "Replacement",
    "Rewriter",
    "Rule",
    "RuleSet",
    "Settings",
    "Shape",
    "SizeReader",
    "Stage",
    "StatusError",
    "Symbol",
    "Tensor",
    "TensorProperties",
    "TooNewError",
    "Transaction",
    "TriState",
    "Value",
    "again",
    "alternatives",
    "analysis",
    "ancestors",
    "any_of",
    "approx",
    "bottom_up",
    "calls",
    "const",
    "declare_op",
    "decline",
    "define_function",
    "embedded",
    "in_blocks",
    "many",
    "needs_relay",
    "node_cost",
    "op",
    "op_cost",
    "ops",
    "optional",
    "partition",
    "passed_arguments",
    "reachable",
    "rebuild",
    "rule",
    "split_name",
    "suggestion",
    "with_axes",
]
