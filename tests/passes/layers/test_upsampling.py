"""Each spelling of upsampling, and each kind of filter, gives the original's answers."""

import numpy as np
import pytest

from tests.passes.layer_notation import SAME, VALID, explicit, graph
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import assert_declines, parse_graph, render_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft_api import ROUNDING, Settings
from tfgraft_passes import BuiltinPass
from tfgraft_passes.layers import upsampling
from tfgraft_passes.shortcuts import worth

FIXED, FREE = "None, 3, 4, 2", "None, None, None, 2"
SIZES = "s = Shape(x); n = GatherV2(s, 0, 0); h = GatherV2(s, 1, 0); w = GatherV2(s, 2, 0)"
DOUBLED = {
    "resize": (FIXED, "up = ResizeNearestNeighbor(x, [6, 8], half_pixel_centers=True)"),
    "Keras 2": (FREE, "up = ResizeNearestNeighbor(x, Mul(Slice(Shape(x), [1], [2]), [2, 2]))"),
    "Keras 3": (
        FREE,
        f"{SIZES}; rows = Tile(ExpandDims(x, 2), [1, 1, 2, 1, 1]); "
        "tall = Reshape(rows, Pack([n, Mul(h, 2), w, 2])); "
        "pixels = Tile(ExpandDims(tall, 3), [1, 1, 1, 2, 1]); "
        "up = Reshape(pixels, Pack([n, Mul(h, 2), Mul(w, 2), 2]))",
    ),
    "one tile": (
        FIXED,
        "up = Reshape(Tile(Reshape(x, [-1, 3, 1, 4, 1, 2]), [1, 1, 2, 1, 2, 1]), [-1, 6, 8, 2])",
    ),
    "stacks": (
        FIXED,
        "wide = ConcatV2([x, x], 3); up = Reshape(Pack([wide, wide], axis=2), [-1, 6, 8, 2])",
    ),
    "gathers": (
        FIXED,
        "up = GatherV2(GatherV2(x, [0, 0, 1, 1, 2, 2], 1), [0, 0, 1, 1, 2, 2, 3, 3], 2)",
    ),
}


@pytest.fixture
def any_saving_pays(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)


def assert_same(text, sizes=((2, 3, 4), (0, 3, 4))):
    original, rewritten = parse_graph(text), parse_graph(text)
    plugin = Registry().register(BuiltinPass("", upsampling.optimize, "").init_graph, "upsampling")
    Pipeline(rewritten, Settings(accuracy=ROUNDING)).run_plugin(plugin)
    assert "up" not in rewritten, render_graph(rewritten)
    rng = np.random.default_rng(0)
    images = [rng.standard_normal((*size, 2), "float32") for size in (*sizes, sizes[0])]
    images[-1][0, 1, 1] = np.nan
    trials, plan = [Trial(str(each.shape), {"x": each}) for each in images], Plan.of(original)
    expected, actual = (run_trials(g.to_graph_def(), plan, trials) for g in (original, rewritten))
    assert not isinstance(expected[0], str), expected[0]
    for trial, want, got in zip(trials, expected, actual, strict=True):
        assert not disagreement(trial, want, got, ROUNDING), render_graph(rewritten)
    assert (np.isnan(expected[-1]["y:0"]) == np.isnan(actual[-1]["y:0"])).all()


@pytest.mark.parametrize("spelling", DOUBLED)
def test_each_spelling_is_found(any_saving_pays, spelling):
    shape, up = DOUBLED[spelling]
    sizes = [(2, 3, 4), (1, 1, 1), (0, 2, 2)] if shape == FREE else [(2, 3, 4)]
    layer = f"y = Relu(BiasAdd(Conv2D(up, w3x3x2x3, {SAME}), b3))"
    assert_same(graph(shape, f"{up}; {layer}"), sizes)


@pytest.mark.parametrize("has_skip", [False, True])
@pytest.mark.parametrize(
    ("down", "across", "taps", "padding"),
    [
        (2, 2, "3x3", VALID),
        (2, 2, "3x3", explicit("2, 0", "1, 2")),
        (2, 2, "5x5", SAME),
        (3, 3, "4x7", SAME),
        (4, 4, "3x3", SAME),
        (4, 2, "5x3", SAME),
        (1, 2, "1x3", SAME),
        (2, 3, "3x1", SAME),
        (3, 3, "1x1", SAME),
    ],
)
def test_each_filter_and_factor(any_saving_pays, down, across, taps, padding, has_skip):
    size = f"[{3 * down}, {4 * across}]"
    image = f"ConcatV2([Tanh(ResizeBilinear(x, {size})), up], -1)" if has_skip else "up"
    conv = f"Conv2D({image}, w{taps}x{4 if has_skip else 2}x3, {padding})"
    assert_same(
        graph(FIXED, f"up = ResizeNearestNeighbor(x, {size}); y = Elu(BiasAdd({conv}, b3))")
    )


@pytest.mark.parametrize(
    "up",
    [
        "ResizeNearestNeighbor(x, [6, 8], align_corners=True)",
        "ResizeNearestNeighbor(x, [6, 7])",
        "ResizeNearestNeighbor(x, [9, 12])",
        "Tile(x, [1, 2, 2, 1])",
        "Reshape(Tile(ExpandDims(x, 4), [1, 1, 1, 1, 2]), [-1, 3, 8, 2])",
        "GatherV2(x, [0, 1, 1, 2, 2, 2], 1)",
    ],
)
def test_other_images_are_left_alone(any_saving_pays, up):
    text = graph(FIXED, f"y = Conv2D({up}, w3x3x2x3, {SAME})")
    assert_declines(upsampling.optimize, text, accuracy=ROUNDING)


def test_a_small_image_is_left_alone():
    conv = f"Conv2D(ResizeNearestNeighbor(x, [4, 4]), w3x3x64x64, {SAME})"
    text = graph("None, 2, 2, 64", f"y = {conv}")
    assert_declines(upsampling.optimize, text, "to pay", accuracy=ROUNDING)
