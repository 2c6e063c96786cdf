"""Where a shortcut may depend on a request's values."""

from tfgraft_api import GrapplerItem, Node, analysis, decline


def check_values_may_decide(item: GrapplerItem, node: Node) -> None:
    """For an edit after which values decide sizes. `edit.versioned` asks the same by itself."""
    if item.settings.portable:
        raise decline("values would decide its sizes, which --portable rules out")
    if item.is_compiled or analysis.is_marked_for_a_compiler(node):
        raise decline("values would decide its sizes, which is not for what XLA compiles")
    if item.settings.device != "CPU":
        raise decline("values would decide its sizes, for which an accelerator would have to wait")
