"""Write docs/reference/api.md from the docstrings of the names in public_api.toml.

It reads the source and imports none of it. Run it after changing either.
"""

import ast
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/api.md"
FOLDERS = {"tfgraft": "optimizer", "tfgraft_api": "plugin_api"}
SECTIONS = tomllib.loads((ROOT / "tools/public_api.toml").read_text())
HEADER = """\
# Python API

Generated from docstrings by `tools/write_api_reference.py`. What is not on this page may change
without notice. [Plugins](plugins.md) and [whole-graph passes](graph-api.md) show it at work.
"""


@dataclass
class Definition:
    name: str
    module: str
    node: ast.stmt
    text: str

    @property
    def heading(self) -> str:
        """The name, with the parameters of what is called."""
        if isinstance(self.node, ast.ClassDef):
            constructor = self.member("__init__")
            is_for_users = constructor and constructor.text
            return self.name + (_parameters(constructor.node) if is_for_users else "")
        is_called = isinstance(self.node, ast.FunctionDef) and not any(
            ast.unparse(each).endswith("property") for each in self.node.decorator_list
        )
        return self.name + (_parameters(self.node) if is_called else "")

    def member(self, name: str) -> Self | None:
        places = [(self.node.body, name)]
        places += [(s.body, f"self.{name}") for s in self.node.body if type(s) is ast.FunctionDef]
        own = [_defined_in(body, spelling, self.module) for body, spelling in places]
        bases = filter(None, (find(self.module, ast.unparse(base)) for base in self.node.bases))
        return next(filter(None, [*own, *(base.member(name) for base in bases)]), None)


def _parameters(function: ast.FunctionDef) -> str:
    bare = ast.parse(f"def f({ast.unparse(function.args)}): ...").body[0].args
    for node in ast.walk(bare):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({re.sub(r'^(self|cls)(, /)?(, |$)', '', ast.unparse(bare))})"


def _defined_in(body: list[ast.stmt], name: str, module: str) -> Definition | None:
    """A variable's docstring is the string after it. Of overloads, the documented one counts."""
    found = []
    for node, following in zip(body, [*body[1:], None], strict=False):
        match node:
            case ast.FunctionDef() | ast.ClassDef() if node.name == name:
                text = ast.get_docstring(node)
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]) if name in ast.unparse(
                target
            ).strip("()").split(", "):
                text = following and ast.get_docstring(ast.Module([following], []))
            case _:
                continue
        found.append(Definition(name.removeprefix("self."), module, node, text or ""))
    return min(found, key=lambda each: not each.text, default=None)


def source_of(module: str) -> Path:
    path = ROOT / FOLDERS[module.partition(".")[0]] / module.replace(".", "/")
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _parsed(module: str) -> ast.Module:
    return ast.parse(source_of(module).read_text())


def find(module: str, name: str) -> Definition | None:
    """Where a module's name is defined, through any chain of imports."""
    body = _parsed(module).body
    if own := _defined_in(body, name, module):
        match own.node:
            case ast.Assign(
                value=ast.Call(func=ast.Name(id="_taking"))
            ):  # It defines the function.
                return _defined_in(find(module, "_taking").node.body, name, module)
        return own
    for node in ast.walk(_parsed(module)):
        is_ours = isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in FOLDERS
        imports_it = is_ours and {name, "*"} & {alias.name for alias in node.names}
        if imports_it and node.module != module and (found := find(node.module, name)):
            return found
    return None


def entries(section: dict) -> Iterator[tuple[Definition, list[Definition]]]:
    """Each of a section's names, with its public members."""
    for line in section["names"].strip().replace("\n  ", " ").splitlines():
        names, _, members = line.partition(":")
        for name in names.split():
            owner = find(section["module"], name)
            found = {each: owner and owner.member(each) for each in members.split()}
            if missing := [key for key, each in ({name: owner} | found).items() if not each]:
                raise LookupError(f"{section['module']}.{name}: there is no {missing[0]}")
            yield owner, list(found.values())


def _item(heading: str, text: str, indent: str = "") -> str:
    first, *rest = text.split("\n\n")
    more = "".join("\n\n" + re.sub(r"(?m)^", f"{indent}  ", each) for each in rest)
    return f"{indent}- {heading}: {' '.join(first.split())}{more}"


def render() -> str:
    lines = [HEADER, " · ".join(f"[{t}](#{t.lower().replace(' ', '-')})" for t in SECTIONS)]
    for title, section in SECTIONS.items():
        lines.append(f"\n## {title}\n\nIn `{section.get('imported_as', section['module'])}`.\n")
        for owner, members in entries(section):
            constructor = isinstance(owner.node, ast.ClassDef) and owner.member("__init__")
            text = f"{owner.text}\n\n{constructor.text}".strip() if constructor else owner.text
            lines.append(_item(f"**`{owner.heading}`**", text))
            lines += [_item(f"`{each.heading}`", each.text, "  ") for each in members if each.text]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
