import json

import pytest

import tfgraft
from tests.host.commands import run
from tests.host.verification.models import graph

X = "x = Placeholder(float32[None, 4]); "
NOISE = "z = RandomUniform([4], dtype=float32)"


@pytest.fixture
def verify(tmp_path):
    def verify_texts(first, second, *flags):
        paths = [tmp_path / "a.pb", tmp_path / "b.pb"]
        for path, text in zip(paths, (first, second), strict=True):
            path.write_bytes(graph(text).SerializeToString())
        return run("verify", *paths, *flags)

    return verify_texts


@pytest.mark.parametrize(
    ("first", "second", "status", "words"),
    [
        (X + "y = Square(x)", X + "y = Mul(x, x)", 0, "Verified: 1 output agrees"),
        (X + "y = Square(x)", X + "y = Abs(x)", 1, 'Mismatch: "y:0" has'),
        (NOISE, NOISE, 1, "Not verified: Nothing could be compared"),
        (X + "y = Abs(x); " + NOISE, X + "y = Abs(x); " + NOISE, 0, "Not checked: z:0: it differs"),
    ],
)
def test_exit_status_and_text(verify, first, second, status, words):
    result = verify(first, second)
    assert result.exit_code == status
    assert words in result.stdout


def test_json_and_flags(verify):
    result = verify(X + "y = Abs(x)", X + "y = Abs(Mul(x, 1.01))", "--tolerance", "0.02", "--json")
    data = json.loads(result.stdout)
    assert (result.exit_code, data["status"], data["tolerance"]) == (0, "verified", 0.02)
    assert data["outputs"][0]["relative_error"] == pytest.approx(0.01, rel=1e-3)


def test_a_misspelt_output_is_an_error(verify):
    result = verify(NOISE, NOISE, "--outputs", "zz")
    assert result.exit_code == 1
    assert 'Did you mean "z"?' in result.stderr


def test_a_specialized_model_is_verified_with_the_flags_that_made_it(verify):
    original = X + "k = Placeholder(float32[()]); y = Mul(x, k)"
    special = "x = Placeholder(float32[3, 4]); z = Mul(x, 2.0)"
    flags = ("--set-shape", "x=3,4", "--rename", "y=z", "--set-value")
    assert verify(original, special, *flags, "k=2").exit_code == 0
    assert 'Mismatch: "y:0" has' in verify(original, special, *flags, "k=3").stdout


def test_the_function_takes_models_in_memory_and_gives_the_verdict():
    original, cut = (
        graph(X + "m = Abs(x); y = Neg(m)"),
        graph("m = Placeholder(float32[None, 4]); y = Neg(m)"),
    )
    assert tfgraft.verify(original, cut, inputs=["m"], cut=True).status == "verified"
    assert tfgraft.verify(original, graph(X + "y = Neg(x)")).status == "mismatch"
