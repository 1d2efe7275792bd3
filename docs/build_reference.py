"""Writes reference.md from the docstrings and signatures of the public names: `make reference`."""

import ast
import inspect
import re
import textwrap
from abc import ABC
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType

import fedgauge

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# API reference

Every public name, after `import fedgauge as fg`. If you are new here, start with the
[tutorial](tutorial.md). `make reference` writes this page from the docstrings, so edit those."""
_LISTS = ("Args:", "Attributes:", "Raises:")
_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    name: str
    level: int
    signature: str
    doc: str


def entries(module: ModuleType = fedgauge, path: str = "fg") -> Iterator[Entry]:
    """The module, its names with their own members, and then its sub-packages."""
    yield Entry(path, 2, "", inspect.getdoc(module) or "")
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, value in public.items():
        if module is not fedgauge and getattr(fedgauge, name, None) is value:
            yield Entry(f"{path}.{name}", 3, "", f"The same as [`fg.{name}`](#fg{name.lower()}).")
        elif inspect.isclass(value):
            yield from _class_entries(f"{path}.{name}", value, list(public.values()))
        elif inspect.isfunction(value):
            yield _function_entry(f"{path}.{name}", 3, _with_default_values(value))
    for name, value in public.items():
        if inspect.ismodule(value):
            yield from entries(value, f"{path}.{name}")


@cache
def _parsed(file: str) -> ast.Module:
    return ast.parse(Path(file).read_text("utf-8"))


def _definition(value):
    """From the source, which has the fields' docstrings, and types as their author wrote them."""
    body = _parsed(inspect.getsourcefile(inspect.unwrap(value))).body
    return [node for node in body if getattr(node, "name", None) == value.__name__][-1]


def _with_default_values(function) -> ast.FunctionDef:
    """A default that the source gives by name, such as `Settings.lr`, is shown by its value."""
    node, values = _definition(function), inspect.unwrap(function).__kwdefaults__
    for at, argument in enumerate(node.args.kwonlyargs):
        if isinstance(node.args.kw_defaults[at], ast.Name | ast.Attribute):
            node.args.kw_defaults[at] = ast.Constant(values[argument.arg])
    return node


def _call(node: ast.FunctionDef) -> str:
    # The commas inside brackets belong to a type or a default.
    each = re.findall(
        r"(?:[^,\[(]|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|\([^()]*\))+", ast.unparse(node.args)
    )
    each = [one.strip().replace("=", " = ", 1) for one in each if one not in ("self", "cls")]
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if len(line := f"{node.name}({', '.join(each)}){returns}") <= _WIDTH:
        return line
    return "\n".join([f"{node.name}(", *(f"    {one}," for one in each), f"){returns}"])


def _function_entry(name: str, level: int, node: ast.FunctionDef) -> Entry:
    is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
    signature = f"{node.name}: {ast.unparse(node.returns)}" if is_property else _call(node)
    return Entry(name, level, signature, ast.get_docstring(node) or "")


def _class_entries(name: str, kind: type, public: Collection[object]) -> Iterator[Entry]:
    """With the fields of its private bases. An override is listed only if it has a docstring."""
    bases = [each for each in kind.__mro__[1:] if each in public or not _is_ours(each)]
    hidden = [each for each in reversed(kind.__mro__[1:]) if each not in bases]
    node, fields, notes, methods = _definition(kind), {}, {}, []
    for body in (_definition(each).body for each in (*hidden, kind)):
        notes |= _described_fields(body)
        for item in body:
            if isinstance(item, ast.AnnAssign) and not item.target.id.startswith("_"):
                fields[item.target.id] = f"    {_with_plain_default(item)}"
            elif getattr(item, "name", None) == "__init__":
                notes |= _described_fields(item.body)
    for item in node.body:
        if isinstance(item, ast.FunctionDef) and not item.name.startswith("_"):
            method = _function_entry(f"{name}.{item.name}", 4, item)
            if method.doc or not any(hasattr(each, item.name) for each in kind.__mro__[1:]):
                methods.append(method)
    parent = "" if bases[0] in (object, ABC) else f"({bases[0].__name__})"
    signature = "\n".join([f"class {node.name}{parent}{':' * bool(fields)}", *fields.values()])
    listed = "\n".join(f"- `{field}`: {' '.join(doc.split())}" for field, doc in notes.items())
    doc = ast.get_docstring(node)
    yield Entry(name, 3, signature, f"{doc}\n\n{listed}" if doc else "")
    yield from methods


def _with_plain_default(field: ast.AnnAssign) -> str:
    """`checked(0.5, at_least=0)` is shown as 0.5."""
    line = re.sub(r"= checked\(([^,=]+)(,.*)?\)$", r"= \1", ast.unparse(field))
    return line.partition(" = checked(")[0]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("fedgauge.")


def _described_fields(body: list[ast.stmt]) -> dict[str, str]:
    found = {}
    for item, following in pairwise(body):
        if isinstance(item, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
            target = item.targets[0] if isinstance(item, ast.Assign) else item.target
            field = ast.unparse(target).removeprefix("self.")
            if isinstance(following.value, ast.Constant) and not field.startswith("_"):
                found[field] = following.value.value
    return found


def _markdown(doc: str) -> str:
    """Sections such as "Args:" become lists or code. The rest is Markdown already."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title in _LISTS:
            body = re.sub(r"^(\S.*?):", r"- `\1`:", body, flags=re.MULTILINE)
        elif title.startswith("Example"):
            body = f"```text\n{body}\n```"
        return f"**{title}**\n\n{body}\n\n"

    return re.sub(r"^([A-Z]\w+:)\n((?:    .*\n|\n)+)", section, doc + "\n", flags=re.M).strip()


def page() -> str:
    every = list(entries())
    contents, parts = [], []
    for entry in every:
        link = f"(#{entry.name.replace('.', '').lower()})"
        if entry.level == 2:
            contents.append(f"\n- [**`{entry.name}`**]{link}:")
        elif entry.level == 3:
            contents.append(f"\n  [`{entry.name.rpartition('.')[2]}`]{link}")
        parts.append(f"{'#' * entry.level} `{entry.name}`")
        parts += [f"```text\n{entry.signature}\n```"] * bool(entry.signature)
        parts += [_markdown(entry.doc)] * bool(entry.doc)
    return "\n\n".join([INTRODUCTION, "".join(contents).strip(), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
