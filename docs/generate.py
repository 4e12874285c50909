"""Write operators.md and api.md from the code. Run `python -m docs.generate` in the repository's root."""

import contextlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import autodiff as ad
import autodiff.numpy as xp
from autodiff.derivatives import kinds
from autodiff.derivatives.linear_solves import linear_solve
from autodiff.derivatives.rule import INLINED, NONE, passes_derivatives, required_rule, rule_of
from autodiff.numpy.indexing import At
from autodiff.testing import strategies
from prims.ir.graph import Node
from prims.ir.operators import decomposition
from prims.ir.options import Options
from prims.ir.program import Program
from prims.ir.types import has_tangent
from tests.records import RECORDS
from tests.support.records import Record

NOTICE = "<!-- Written by `python -m docs.generate`. Edit the docstrings, not this page. -->"
OPERATOR_MODULES = {"xp": xp, "xp.linalg": xp.linalg, "xp.fft": xp.fft}
API_MODULES = {"ad": ad, "ad.rules": ad.rules, "ad.nn": ad.nn, "ad.testing": ad.testing}
API_MODULES["ad.testing.strategies"] = strategies

OPERATORS_INTRODUCTION = """\
# Operators

The functions of `autodiff.numpy`, here `xp`. They broadcast as in NumPy, promote dtypes as in JAX, and work under every
transform. Indexing and `x.at[i]` are in the [API](api.md#xatindex), and what operators have in common is under
[sharp edges](sharp-edges.md).

## Kinds of rule

A derivative is stated once, as a rule of one of these kinds, and serves both modes and every order. The tables below
give the kinds among the equations that each operator traces to, and name "linear" only if there is no other.

| Kind | What is stated | Examples |
|---|---|---|
| linear | The transpose. Positions and conditions are held fixed, so sorting counts as linear. | `stack`, `sort` |
| bilinear | Two transposes. Leibniz's rule gives every order. | `multiply`, `matmul` |
| inverse of a bilinear | The product that it undoes. Every order applies the inverse again. | `divide`, `solve` |
| pointwise | A partial derivative for each operand, entry by entry. | `sin`, `exp` |
| n-th derivative | Each order as one pointwise operator, whose derivative is the next. | `tanh` |
| general | A first-order forward rule in differentiable operators. Reverse mode transposes it. | `sqrt`, `eigh` |
| multilinear | A forward rule in the operands that it is not linear in, and a transpose for the others. | `sqrtm` |
| through its body | Nothing: it holds a loop or a branch, whose body is differentiated. | `expm` |
| none | That the result is a constant to differentiation. | `gcd`, `floor` |"""

API_INTRODUCTION = """\
# API

Only the names on this page, in [operators](operators.md) and of [`autodiff.jax`](jax.md) are public. Every other module
and name of `autodiff`, and all of `prims`, may change without notice.

`import autodiff as ad` gives everything here, and `ad.numpy` is `autodiff.numpy`."""


def members(cls: type) -> dict[str, Any]:
    """The public methods and properties that a class defines itself."""
    return {
        name: value
        for name, value in sorted(vars(cls).items())
        if not name.startswith("_") and (inspect.isfunction(value) or isinstance(value, property))
    }


class _Verbatim(str):
    __repr__ = str.__str__


def _signature(function: Any) -> str:
    """Without annotations, and with defaults that print alike in every Python."""
    if isinstance(function, property):
        return ""
    if inspect.isclass(function):
        if function in (ad.Tensor, ad.StagedProgram) or not inspect.isfunction(function.__init__):
            return ""
        function = function.__init__
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if not (default is parameter.empty or isinstance(default, int | float | str | tuple | None)):
            default = _Verbatim(getattr(default, "__name__", "..."))
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _table(heads: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _kind(node: Node, active: list[bool]) -> str:
    rule = required_rule(node.op)
    if node.op is linear_solve:
        return kinds.Inverse.kind
    if isinstance(rule, kinds.Bilinear) and not all(active):
        return kinds.Linear.kind
    if isinstance(rule, kinds.Inverse) and not active[1]:
        return kinds.Linear.kind
    return "n-th derivative" if isinstance(rule, kinds.Pointwise) and rule.family else rule.kind


def _kinds_reaching(program: Program, arguments: list[frozenset[str]]) -> list[frozenset[str]]:
    """For each output, the kinds of rule on the paths from the arguments. No kinds means no derivative."""

    def visit(node: Node, operands: list[frozenset[str]]) -> list[frozenset[str]]:
        if not any(operands) or not passes_derivatives(node):
            return [frozenset()] * len(node.types)
        if rule_of(node.op) is INLINED:
            return _kinds_reaching(decomposition(node), operands)
        found = frozenset({_kind(node, list(map(bool, operands)))}).union(*operands)
        return [found if has_tangent(type_.dtype) else frozenset() for type_ in node.types]

    return program.fold(arguments, visit)


def _traces(record: Record) -> Iterator[Program]:
    """The record's edge calls, and those of their enlargements that are valid: at an edge, work may vanish."""
    resizings = [
        lambda x: x,
        lambda x: np.resize(x, [size or 3 for size in x.shape]),
        lambda x: np.ones(3) if x.dtype.kind == "f" else x,
        lambda x: np.ones((3, 3)) if x.dtype.kind == "f" else x,
    ]
    for call in record.edges:
        for resize in resizings:
            with contextlib.suppress(ValueError, TypeError, IndexError):
                yield ad.make_program(call.of_arrays(record.operator), "traced")(*map(resize, call.arrays))._ir


def derivative_kind(records: list[Record]) -> str:
    found: set[str] = set()
    for record in records:
        for program in _traces(record):
            arguments = [frozenset({kinds.Linear.kind} if has_tangent(x.dtype) else ()) for x in program.inputs]
            found.update(*_kinds_reaching(program, arguments))
    return ", ".join(sorted(found - {kinds.Linear.kind} or found)) or NONE.kind


def _opening(module: str) -> list[str]:
    """The first sentence of a module's docstring, which is its heading, and any rest of that paragraph."""
    title, _, rest = inspect.getdoc(sys.modules[module]).split("\n\n")[0].partition(". ")
    return [title.removesuffix("."), rest] if rest else [title.removesuffix(".")]


def operators_page() -> list[str]:
    names, constants = defaultdict(list), []
    for prefix, module in OPERATOR_MODULES.items():
        for name in module.__all__:
            value = getattr(module, name)
            (names[value] if inspect.isfunction(value) else constants).append(f"{prefix}.{name}".removeprefix("xp."))
    rows = defaultdict(list)
    for function, spellings in names.items():
        name, *aliases = sorted(spellings, key=lambda spelling: spelling != function.__name__)
        records = [record for record in RECORDS if any(f"{record.name}.".startswith(f"{s}.") for s in spellings)]
        also = f" Also {', '.join(f'`{alias}`' for alias in aliases)}." if aliases else ""
        row = [f"`{name}{_signature(function)}`", derivative_kind(records), inspect.getdoc(function) + also]
        rows[function.__module__].append(row)
    parts = [OPERATORS_INTRODUCTION]
    for module in sorted(rows, key=lambda module: (".linalg." in module, _opening(module)[0].strip("`").lower())):
        title, *summary = _opening(module)
        parts += [f"## {title}", *summary, _table(["Operator", "Derivative", "Conventions"], sorted(rows[module]))]
    return [*parts, "## Constants and dtypes", ", ".join(f"`{name}`" for name in constants)]


def _member_table(cls: type) -> list[str]:
    rows = [[f"`{name}{_signature(value)}`", inspect.getdoc(value)] for name, value in members(cls).items()]
    return [_table(["Member", "Meaning"], rows)] if rows else []


def _options() -> list[str]:
    """The docstring has a line `names: meaning` for each group of options."""
    summary, lines = inspect.getdoc(ad.options).split("\n\n", 1)
    meanings = dict(line.split(": ", 1) for line in lines.splitlines())
    meaning_of = {name: meaning for names, meaning in meanings.items() for name in names.split(", ")}
    rows = [[f"`{name}`", f"`{default!r}`", meaning_of[name]] for name, default in Options._field_defaults.items()]
    return [summary, _table(["Option", "Default", "Meaning"], rows)]


def _with_lists(docstring: str) -> str:
    """Paragraphs in which every line is `name: meaning` become lists."""
    entry = re.compile(r'^("?\w+"?): ', re.MULTILINE)
    return "\n\n".join(
        entry.sub(r"- `\1`: ", paragraph) if all(map(entry.match, paragraph.splitlines())) else paragraph
        for paragraph in docstring.split("\n\n")
    )


def api_page() -> list[str]:
    parts = [API_INTRODUCTION]
    for prefix, module in API_MODULES.items():
        parts.append(f"## {prefix}")
        for name in sorted(module.__all__, key=str.lower):
            if inspect.ismodule(value := getattr(module, name)):
                continue
            parts.append(f"### `{prefix}.{name}{_signature(value)}`")
            parts += _options() if value is ad.options else [_with_lists(inspect.getdoc(value))]
            parts += _member_table(value) if inspect.isclass(value) else []
    return [*parts, "## x.at[index]", inspect.getdoc(At), *_member_table(At)]


PAGES = {"operators.md": operators_page, "api.md": api_page}


def render(page: str) -> str:
    with jax.enable_x64(True):
        return "\n\n".join([NOTICE, *PAGES[page]()]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        Path(__file__).with_name(page).write_text(render(page), encoding="utf-8")
