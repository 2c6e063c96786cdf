"""Open up functions that are only sealed so that a GPU kernel can take their place.

Keras 2 marks a recurrent layer's function with `api_implements`, and saves a cuDNN twin beside
it. On a CPU the twin is never chosen, and the mark only keeps other passes out.
"""

from tfgraft_api import EXACT, Graph, GrapplerItem, Rewriter

_FOR_THE_RUNTIME = ("api_implements", "api_preferred_device")
_PARTNERS = ("forward_function_name", "backward_function_name")


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is not None:
        return
    rewriter = Rewriter(item, EXACT)
    library, settings = graph.library, item.settings
    # The TFLite converter finds an LSTM by the same mark.
    has_one_target = settings.device == "CPU" and not settings.portable
    for function in library:
        attrs = function.attrs
        stale = [name for name in _PARTNERS if name in attrs and attrs[name] not in library]
        if has_one_target and attrs.get("api_preferred_device") == "CPU":
            stale += [name for name in _FOR_THE_RUNTIME if name in attrs]
        elif "api_implements" in attrs:
            continue  # By those names, the runtime tells which of the twins may be swapped.
        if stale:
            with rewriter.transaction():
                function.set_attrs(attrs.updated({}, without=tuple(stale)))
