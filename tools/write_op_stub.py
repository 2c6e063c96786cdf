"""Write the stub from which an editor offers names after `op.`: python tools/write_op_stub.py"""

from pathlib import Path

from tfgraft_api import ops

STUB = Path(__file__).parents[1] / "plugin_api/tfgraft_api/rules/known_ops.pyi"
HEAD = """\
# Written by tools/write_op_stub.py. Any other op works after `op.` as well.

from typing import Any, Protocol

from tfgraft_api.rules.expression import Expr

class Op(Protocol):
    def __call__(self, *inputs: Any, **attrs: Any) -> Expr: ...

class KnownOps:
"""


def stub() -> str:
    return HEAD + "".join(f"    {name}: Op\n" for name in sorted(ops.PURE | ops.CALLS | {"NoOp"}))


if __name__ == "__main__":
    STUB.write_text(stub())
