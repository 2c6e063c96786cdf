"""The checks on a registration: TensorFlow's five, then those it leaves out."""

import inspect
import re
from typing import TypeGuard

from tfgraft_api.accuracy import KINDS, Promise
from tfgraft_api.registration import (
    ANY_DEVICE,
    API_VERSION,
    Optimizer,
    OptimizerConfigs,
    OptimizerRegistrationParams,
    Stage,
    TriState,
)
from tfgraft_api.status import Code, StatusError

_PARAMS = "TP_OptimizerRegistrationParams"
_CALLBACK_ARGUMENTS = {
    "create_func": (),
    "optimize_func": ("state", "graph", "item"),
    "destroy_func": ("state",),
}


def validate(params: OptimizerRegistrationParams) -> None:
    """Raise `FAILED_PRECONDITION` for the first thing wrong with `params`."""
    _check_as_tensorflow_does(params)
    _check_version(params)
    if params.device_type != ANY_DEVICE:
        check_device_type(params.device_type, f"'device_type' field in {_PARAMS}")
    _check_callbacks(params.optimizer)
    for field, names in ("followed_by", params.followed_by), ("skip", params.skip):
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise _refusal(
                f"'{field}' field in {_PARAMS} must be a list of the names of built-in passes, "
                f"not {names!r}."
            )
    _check_order(params)
    if not isinstance(params.accuracy, Promise | None):
        raise _refusal(f"'accuracy' field in {_PARAMS} must be {KINDS}, not {params.accuracy!r}.")
    for name, state in params.optimizer_configs.states().items():
        if not _is_integer(state) or state not in list(TriState):
            raise _refusal(
                f"'{name}' field in TP_OptimizerConfigs must be TriState.DEFAULT, OFF or ON, "
                f"not {state!r}."
            )


def check_device_type(value: object, subject: str) -> None:
    """Refuse anything but a bare device type."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", value):
        kind = "the device name " if isinstance(value, str) and ":" in value else ""
        raise _refusal(f"{subject} must be a device type such as 'CPU', not {kind}{value!r}.")


def check_callback(callback: object, arguments: tuple[str, ...], subject: str) -> None:
    """Refuse a callback that cannot be called with `arguments`."""
    expected = f"{subject} must be a callable that takes ({', '.join(arguments)})"
    if not callable(callback):
        raise _refusal(f"{expected}, not {callback!r}.")
    if inspect.iscoroutinefunction(callback) or inspect.isgeneratorfunction(callback):
        raise _refusal(f"{expected} and runs when called, not the coroutine {callback!r}.")
    try:
        signature = inspect.signature(callback)
    except ValueError:  # Some built-ins, such as dict, do not say what they take.
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        name = getattr(callback, "__name__", type(callback).__name__)
        raise _refusal(f"{expected}, not {name}{signature}.") from None


def _check_as_tensorflow_does(params: OptimizerRegistrationParams) -> None:
    _check_size(params.struct_size, _PARAMS, "TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE")
    if params.device_type is None:
        raise _refusal(f"'device_type' field in {_PARAMS} must be set.")
    _check_member(params.optimizer, "optimizer", Optimizer)
    _check_size(params.optimizer.struct_size, "TP_Optimizer", "TP_OPTIMIZER_STRUCT_SIZE")
    if params.optimizer.optimize_func is None:
        raise _refusal("'optimize_func' field in TP_Optimizer must be set.")
    configs = params.optimizer_configs
    _check_member(configs, "optimizer_configs", OptimizerConfigs)
    _check_size(configs.struct_size, "TP_OptimizerConfigs", "TP_OPTIMIZER_CONFIGS_STRUCT_SIZE")


def _check_size(size: object, struct: str, macro: str) -> None:
    if not (_is_integer(size) and size > 0):
        given = f", not {size!r}" if size else ""  # For 0, the words are TensorFlow's.
        raise _refusal(f"struct_size field in {struct} must be set to {macro}{given}.")


def _check_member(value: object, name: str, kind: type) -> None:
    if not isinstance(value, kind):
        raise _refusal(f"'{name}' field in {_PARAMS} must be an {kind.__name__}, not {value!r}.")


def _check_version(params: OptimizerRegistrationParams) -> None:
    for name in ("major_version", "minor_version", "patch_version"):
        value = getattr(params, name)
        if not _is_integer(value) or value < 0:
            raise _refusal(
                f"'{name}' field in {_PARAMS} must be a non-negative integer, not {value!r}."
            )
    major, minor, patch = API_VERSION
    host = f"this host serves version {major}.{minor}.{patch}"
    if params.major_version != major:
        raise _refusal(
            f"'major_version' field in {_PARAMS} is {params.major_version}, but {host}. "
            f"Use a build of the plugin for major version {major}."
        )
    if params.minor_version > minor:
        raise _refusal(
            f"'minor_version' field in {_PARAMS} is {params.minor_version}, but {host}. "
            "Upgrade tfgraft, or use an older build of the plugin."
        )


def _check_callbacks(optimizer: Optimizer) -> None:
    if optimizer.create_func is not None and optimizer.destroy_func is None:
        raise _refusal(
            "'destroy_func' field in TP_Optimizer must be set when 'create_func' is, not None."
        )
    for name, arguments in _CALLBACK_ARGUMENTS.items():
        if (callback := getattr(optimizer, name)) is not None:
            check_callback(callback, arguments, f"'{name}' field in TP_Optimizer")


def _check_order(params: OptimizerRegistrationParams) -> None:
    stage, names = params.stage, params.followed_by
    if not _is_integer(stage) or stage not in list(Stage):
        stages = ", ".join(f"Stage.{each.name}" for each in Stage)
        raise _refusal(f"'stage' field in {_PARAMS} must be one of {stages}, not {stage!r}.")
    if names and Stage.FIRST < stage < Stage.LAST:
        raise _refusal(
            f"'followed_by' field in {_PARAMS} must be empty at Stage.{Stage(stage).name}, where "
            "the built-in passes follow the plugin in every round."
        )


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def _refusal(message: str) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, message)
