"""What counts as an attention."""

import pytest

from tfgraft.runtime.item import HostItem
from tfgraft.testing import parse_graph
from tfgraft_api import Settings
from tfgraft_passes.transformers.attention import SplittableAttention


@pytest.mark.parametrize("fetched", ["attended", "x"])
def test_an_attention_that_nothing_reads_has_no_result_to_compute_in_parts(fetched):
    graph = parse_graph(
        "x = Placeholder(float32[2, 8, 4]); weights = Softmax(BatchMatMulV2(x, x, adj_y=True))\n"
        f"attended = BatchMatMulV2(weights, x); y = Neg({fetched}); fetch(y)"
    )
    HostItem(graph, Settings())
    assert (SplittableAttention.around(graph["weights"]) is None) == (fetched == "x")
