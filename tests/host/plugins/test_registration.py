"""Twins of the registration tests in TensorFlow's grappler_test.cc, then the further checks."""

import dataclasses

import pytest

from tfgraft import Registry
from tfgraft_api import Code, OptimizerConfigs, StatusError, TriState
from tfgraft_api.registration import CONFIG_FIELDS

PARAMS = "TP_OptimizerRegistrationParams"


def leave_alone(state, graph, item):
    return None


def plugin(device_type="CPU", **changes):
    """An init_graph. `optimizer__create_func=f` sets `params.optimizer.create_func`."""

    def init_graph(params):
        params.device_type = device_type
        params.optimizer.optimize_func = leave_alone
        for path, value in changes.items():
            owner, _, name = path.rpartition("__")
            setattr(getattr(params, owner) if owner else params, name, value)

    return init_graph


def refusal(init_graph):
    registry = Registry()
    with pytest.raises(StatusError) as caught:
        registry.register(init_graph)
    assert len(registry) == 0
    assert caught.value.code.name == "FAILED_PRECONDITION"
    return caught.value.message


def test_successful_registration():
    registry = Registry()
    registry.register(plugin("Success", optimizer_configs__remapping=TriState.OFF))
    (found,) = registry.for_devices(["Success"])
    assert found.params.optimizer_configs.vetoes("remapping")
    assert not found.params.optimizer_configs.vetoes("constant_folding")


def test_multiple_plugin_registration():
    registry = Registry()
    registry.register(plugin("Device0"))
    registry.register(plugin("Device1"))
    assert len(registry.for_devices(["Device0", "Device1"])) == 2
    assert len(registry.for_devices(["Device1"])) == 1


def test_device_type_not_set():
    assert refusal(plugin(None)) == f"'device_type' field in {PARAMS} must be set."


def test_optimize_func_not_set():
    message = refusal(plugin(optimizer__optimize_func=None))
    assert message == "'optimize_func' field in TP_Optimizer must be set."


@pytest.mark.parametrize(
    ("field", "struct", "macro"),
    [
        ("struct_size", PARAMS, "TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE"),
        ("optimizer__struct_size", "TP_Optimizer", "TP_OPTIMIZER_STRUCT_SIZE"),
        (
            "optimizer_configs__struct_size",
            "TP_OptimizerConfigs",
            "TP_OPTIMIZER_CONFIGS_STRUCT_SIZE",
        ),
    ],
)
def test_struct_size_not_set(field, struct, macro):
    assert refusal(plugin(**{field: 0})) == f"struct_size field in {struct} must be set to {macro}."
    for size in -8, 56.0, "56", True:
        assert refusal(plugin(**{field: size})).endswith(f"{macro}, not {size!r}.")


def test_tensorflows_checks_come_first_and_in_its_order():
    assert "device_type" in refusal(plugin(None, optimizer__optimize_func=None, major_version=9))
    assert "optimize_func" in refusal(plugin(optimizer__optimize_func=None, major_version=9))


async def coroutine(state, graph, item):
    return None


@pytest.mark.parametrize(
    ("changes", "field", "value"),
    [
        ({"major_version": 1}, "'major_version'", "is 1, but this host serves version 0.0.1"),
        ({"minor_version": 7}, "'minor_version'", "is 7, but this host serves version 0.0.1"),
        ({"patch_version": -1}, "'patch_version'", "not -1"),
        ({"major_version": "0"}, "'major_version'", "not '0'"),
        ({"minor_version": 0.0}, "'minor_version'", "not 0.0"),
        ({"major_version": False}, "'major_version'", "not False"),
        ({"device_type": ""}, "'device_type'", "not ''"),
        ({"device_type": "/device:CPU:0"}, "'device_type'", "the device name '/device:CPU:0'"),
        ({"device_type": "GPU:0"}, "'device_type'", "the device name 'GPU:0'"),
        ({"device_type": b"CPU"}, "'device_type'", "not b'CPU'"),
        ({"optimizer": None}, "'optimizer'", "not None"),
        ({"optimizer_configs": {}}, "'optimizer_configs'", "not {}"),
        ({"optimizer__create_func": dict}, "'destroy_func'", "when 'create_func' is, not None"),
        ({"optimizer__optimize_func": lambda graph: 0}, "'optimize_func'", "<lambda>(graph)"),
        ({"optimizer__optimize_func": "fold"}, "'optimize_func'", "not 'fold'"),
        ({"optimizer__optimize_func": coroutine}, "'optimize_func'", "coroutine"),
        ({"optimizer__destroy_func": lambda: 0}, "'destroy_func'", "<lambda>()"),
        (
            {"optimizer__create_func": lambda size: 0, "optimizer__destroy_func": print},
            "'create_func'",
            "<lambda>(size)",
        ),
        ({"optimizer_configs__remapping": False}, "'remapping'", "not False"),
        ({"optimizer_configs__auto_parallel": 3}, "'auto_parallel'", "not 3"),
        ({"optimizer_configs__constant_folding": "off"}, "'constant_folding'", "not 'off'"),
    ],
)
def test_a_refusal_names_the_field_and_the_value(changes, field, value):
    message = refusal(plugin(**changes))
    assert field in message
    assert value in message


def test_a_newer_patch_version_is_served():
    assert Registry().register(plugin(patch_version=9)).params.patch_version == 9


def test_a_misspelt_field_is_refused():
    assert "remaping" in refusal(plugin(optimizer_configs__remaping=TriState.OFF))


def test_an_init_graph_that_cannot_take_the_params_is_refused():
    assert "takes (params)" in refusal(lambda: None)


def test_an_error_from_init_graph_is_returned_as_it_is():
    def init_graph(params):
        raise StatusError(Code.UNAVAILABLE, "no accelerator found")

    with pytest.raises(StatusError) as caught:
        Registry().register(init_graph)
    assert (caught.value.code, caught.value.message) == (Code.UNAVAILABLE, "no accelerator found")


@pytest.mark.parametrize("names", [("acme", "acme"), (None, None)])
def test_a_duplicate_is_refused_and_the_first_stays(names):
    registry, init_graph = Registry(), plugin()
    first = registry.register(init_graph, names[0])
    with pytest.raises(StatusError, match=f"'name' must be unique, but '{first.name}'") as caught:
        registry.register(init_graph, names[1])
    assert caught.value.code == Code.FAILED_PRECONDITION
    assert list(registry) == [first]


def test_several_plugins_may_share_a_device_type():
    registry = Registry()
    registered = [registry.register(plugin()) for _ in range(3)]
    assert registry.for_devices(["CPU"]) == registered
    assert len({each.name for each in registered}) == 3


def test_params_changed_after_registration_do_not_count():
    held = []

    def init_graph(params):
        plugin()(params)
        held.append(params)

    registered = Registry().register(init_graph)
    held[0].optimizer.optimize_func = None
    assert registered.params.optimizer.optimize_func is leave_alone


def test_the_configs_are_tensorflows_nineteen():
    assert len(CONFIG_FIELDS) == 19
    assert (CONFIG_FIELDS[0], CONFIG_FIELDS[-1]) == (
        "disable_model_pruning",
        "scoped_allocator_optimization",
    )
    assert set(dataclasses.astuple(OptimizerConfigs())[1:]) == {TriState.DEFAULT}
    assert [int(state) for state in (TriState.DEFAULT, TriState.OFF, TriState.ON)] == [0, 1, 2]
