"""The table of op traits, against TensorFlow's own registry."""

import pytest

from tfgraft_api import ops

TRAITS = {name: row for name, row in vars(ops).items() if isinstance(row, frozenset)}


def inputs_of(op):
    return [argument.name for argument in ops.definition(op).input_arg]


@pytest.mark.parametrize("trait", TRAITS)
def test_every_op_is_registered(trait):
    assert [op for op in TRAITS[trait] if not ops.is_registered(op)] == []


def test_pure_ops_have_no_state_references_or_functions():
    for op in ops.PURE:
        op_def = ops.definition(op)
        assert not op_def.is_stateful, op
        assert not any(argument.is_ref for argument in (*op_def.input_arg, *op_def.output_arg)), op
        assert not any("func" in attr.type for attr in op_def.attr), op


def test_random_ops_are_stateful_and_seeded():
    for op_def in map(ops.definition, ops.RANDOM):
        assert op_def.is_stateful, op_def.name
        assert "seed" in [attr.name for attr in op_def.attr], op_def.name


def test_ops_that_hand_on_an_input_keep_its_type():
    for op_def in map(ops.definition, ops.FORWARDERS | ops.IDENTITIES | ops.VIEWS):
        types = {argument.type_attr for argument in (op_def.input_arg[0], *op_def.output_arg)}
        assert types == {"T"}, op_def.name


def test_operands_are_where_the_table_says():
    assert {len(inputs_of(op)) for op in ops.ELEMENTWISE | ops.IDENTITIES} == {1}
    assert {len(inputs_of(op)) for op in ops.COMMUTATIVE | ops.MATRIX_PRODUCTS} == {2}
    assert {inputs_of(op)[1] for op in ops.CONVOLUTIONS | ops.TRANSPOSED_CONVOLUTIONS} == {"filter"}
    assert {inputs_of(op)[2] for op in ops.TRANSPOSED_CONVOLUTIONS} == {"out_backprop"}
    assert {inputs_of(op)[1] for op in ops.REDUCTIONS} == {"reduction_indices"}


@pytest.mark.parametrize("trait", ["MATRIX_PRODUCTS", "FUSED_BATCH_NORMS", "NUMERIC_CHECKS"])
def test_a_family_has_every_version_of_its_ops(trait):
    versions = {f"{op}V{number}" for op in TRAITS[trait] for number in range(2, 10)}
    assert set(filter(ops.is_registered, versions)) <= TRAITS[trait]
