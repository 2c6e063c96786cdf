"""Names for our own functions that differ between models.

A process has one set of function names for all the GraphDefs that it imports. A SavedModel's
loader makes them unique by itself.
"""

import hashlib
from collections.abc import Collection

from tfgraft_api import Library, calls
from tfgraft_api.graph.writing import function_def


def distinguish_new_functions(library: Library, original: Collection[str]) -> None:
    """An outlined region keeps its name, by which a vendor's runtime may know it."""
    new = [each for each in library if each.name not in original and not each.is_outlined]
    digest, callers = hashlib.sha256(), library.callers() if new else {}
    for function in new:
        digest.update(function_def(function).SerializeToString(deterministic=True))
    for function in new:
        old = function.name
        library.rename(function, library.unique_name(f"{old}_{digest.hexdigest()[:8]}"))
        for call in callers.get(old, ()):
            told = len(call.provenance.history)
            calls.retarget(call, old, function.name)
            del call.provenance.history[told:]  # For `--explain`, that is no rewrite.
