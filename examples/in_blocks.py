"""Run whatever treats rows apart in blocks, so that each block's tensors stay in the cache."""

from tfgraft_api import ROUNDING, Rewriter, analysis, in_blocks, partition

BLOCK_STARTS = [2, 4]


def keeps_rows_apart(node):
    rows = analysis.follow(node.output, 0, within=[node]) if len(node.outputs) == 1 else None
    return rows and rows.nodes and all(rows.positions[v].inner == 1 for v in rows.positions)


def optimize(state, graph, item):
    rewriter = Rewriter(item, ROUNDING)
    for region in partition(graph, keeps_rows_apart, min_size=2):
        with rewriter.transaction(region[-1]) as edit:
            rows = analysis.follow(region[-1].output, 0, within=region)
            edit.replace_all(in_blocks(rows, BLOCK_STARTS), absorbed=rows.nodes)


def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = optimize
