"""Even functions of a square root, a 2-norm or a modulus become functions of its square.

    in:  cos(2 * norm(x))
    out: C(sum((2 * x) ** 2)), where C(z) = cos(√z) is smooth at 0

Each value that is followed has the form rᵖ · factor, where r is the root. With an even p ≥ 0 it needs no root.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autodiff.derivatives import gathering, slicing
from autodiff.derivatives.requests import identity
from autodiff.derivatives.rule import passes_derivatives
from autodiff.smoothing.following import Follower
from autodiff.smoothing.of_roots import SERIES, of_root, valued
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, fold
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.complex_numbers import modulus
from prims.primitives.uniform import uniform_value
from prims.primitives.views import source

ROOTS = frozenset({"sqrt", "half_power", "norm", "hypot", "modulus"})
_PICKING = (shape.slice_, slicing.strided_slice, slicing.diagonal, gathering.gather)
_MOVING = (*_PICKING, shape.broadcast, shape.transpose, shape.reshape, shape.reverse, identity)


@dataclass(frozen=True)
class _Power:
    """`r ** p * factor`. `r` has the entries of the equation `root`, moved about, and `square` is r²."""

    root: Node
    r: Node
    square: Node
    p: int = 1
    factor: Node | None = None

    @property
    def is_smooth(self) -> bool:
        return self.p >= 0 and not self.p % 2

    @property
    def entries(self) -> Hashable:
        return source(self.r)

    @property
    def scale(self) -> Tensor:
        return Tensor(self.factor or build.full(self.r.type, 1))

    def scaled(self, factor: Tensor, p: int | None = None) -> "_Power":
        return replace(self, factor=factor._node, p=self.p if p is None else p)

    def lowered_to(self, p: int) -> Tensor:
        """The factor for a lower power of the same parity."""
        return self.scale if p == self.p else self.scale * Tensor(self.square) ** ((self.p - p) // 2)


def _square_of(root: Node, scale: Node | None = None) -> Any:
    """The square of a root times `scale`. Scaling before squaring keeps the range that a norm has."""
    if root.op is modulus:
        z = Tensor(root.inputs[0]) * Tensor(scale) if scale else Tensor(root.inputs[0])
        return (z * z.conj()).real
    if root.op.name not in ("norm", "hypot"):
        return Tensor(root.inputs[0]) * Tensor(scale) * Tensor(scale) if scale else Tensor(root.inputs[0])
    axes = root.params.get("axes", ())
    parts = [Tensor(x) * Tensor(build.broadcast(scale, x.shape, axes)) if scale else Tensor(x) for x in root.inputs]
    return Tensor(build.sum_over(build.add_all((x * x)._node for x in parts), axes))  # type: ignore[arg-type]


def _squared(form: _Power) -> Any:
    if form.p == 1 and form.r is form.root:
        return _square_of(form.root, form.factor)
    return Tensor(form.square) ** form.p * form.scale * form.scale


def _can_vanish(root: Node) -> bool:
    if root.op.name in ("norm", "modulus"):
        return bool(root.params.get("p", 2) == 2)
    (x, *_) = root.inputs
    terms = root.inputs if root.op.name == "hypot" else x.inputs if x.op in (ew.add, ew.maximum) else ()
    return not any((number := uniform_value(term)) is not None and number > 0 for term in terms)


def _series_name(node: Node) -> str | None:
    if node.op is ew.atan2:
        return "atan" if uniform_value(node.inputs[1]) == 1 else None
    return node.op.name if node.op.name in SERIES and not node.params.get("n") else None


class _EvenFunctions(Follower[_Power]):
    sources = ROOTS

    def __init__(self, left_alone: Sequence[int] = ()) -> None:
        super().__init__()
        self.roots: list[Node] = []
        self.smoothed: dict[Node, Node] = {}
        self._left_alone, self._cosines = left_alone, dict[Node, Node]()

    def start(self, equation: Node) -> None:
        self.roots.append(equation)
        if is_float(equation.dtype) and _can_vanish(equation) and len(self.roots) - 1 not in self._left_alone:
            self.forms[equation] = _Power(equation, equation, _square_of(equation)._node)

    def follow(self, node: Node) -> Node:
        forms = [self.forms.get(x) for x in node.inputs]
        found = self._derive(node, forms) if node.dtype == next(filter(None, forms)).r.dtype else None
        if found is None:
            return node
        form, value = found if isinstance(found, tuple) else (found, None)
        if value is None and form.is_smooth and not all(own.is_smooth for own in forms if own):
            value = valued(form.lowered_to(0), Tensor(node)) if form.p else form.scale
        result = node if value is None else value._node
        if value is not None:
            self.smoothed[result] = form.root
        if form.p:
            self.forms[result] = form
        return result

    def _derive(self, node: Node, forms: list[_Power | None]) -> Any:
        """The form of the node, or that with a smooth value for it, or `None`."""
        op, first = node.op, forms[0]
        if op in (ew.mul, ew.div):
            return self._product(node, forms)
        if op in (ew.add, ew.sub, ew.select):
            return self._combination(node, forms)
        if first is None:
            return None
        if op in _MOVING:
            move = lambda x: x and node.rebuild([x, *node.inputs[1:]])[0]
            return replace(first, r=move(first.r), square=move(first.square), factor=move(first.factor))
        if op is ew.neg or op is ew.abs_:
            return first.scaled(-first.scale if op is ew.neg else abs(first.scale))
        if op.name in ("power", "negative_power") and isinstance(k := node.params["exponent"], int) and k:
            form = first.scaled(first.scale**k, first.p * k)
            is_even = first.p > 0 and not first.is_smooth and form.is_smooth
            return (form, valued(_squared(first) ** (k // 2), Tensor(node))) if is_even else form
        if (name := _series_name(node)) and first.p > 0 and not first.is_smooth:
            value = of_root(name, _squared(first), Tensor(node.inputs[0]))
            if SERIES[name].odd:
                return first.scaled(first.scale * value)
            self._cosines.update({value._node: node.inputs[0]} if name == "cos" else {})
            self.forms[value._node] = first.scaled(value, 0)
            return first.scaled(value, 0), value
        return None

    def _product(self, node: Node, forms: list[_Power | None]) -> Any:
        lead = min(filter(None, forms), key=lambda form: form.is_smooth)
        a, b = (
            form if form and form.entries == lead.entries else lead.scaled(Tensor(x), 0)
            for x, form in zip(node.inputs, forms)
        )
        if node.op is ew.div:
            return lead.scaled(a.scale / b.scale, a.p - b.p)
        form = lead.scaled(a.scale * b.scale if a.factor and b.factor else a.scale if a.factor else b.scale, a.p + b.p)
        return (form, valued(_squared(a), Tensor(node))) if a is b and a.p > 0 and not a.is_smooth else form

    def _combination(self, node: Node, forms: list[_Power | None]) -> Any:
        terms, given = node.inputs[-2:], forms[-2:]
        cosine = next((x for x in terms if x in self._cosines), None)
        if node.op is ew.sub and cosine and any(uniform_value(x) == 1 for x in terms):
            # 1 - cos(y) = 2 sin²(y / 2), which may yet be divided by r².
            angle = self.forms[self._cosines[cosine]]
            half = angle.scale * of_root("sin", 0.25 * _squared(angle), 0.5 * Tensor(self._cosines[cosine]))
            return angle.scaled((0.5 if cosine is terms[1] else -0.5) * half * half, 2 * angle.p)
        present = [form for form in given if form]
        if not present or any(form is None and uniform_value(x) != 0 for x, form in zip(terms, given)):
            return None
        lead = min(present, key=lambda form: form.p)
        if any(form.entries != lead.entries or (form.p - lead.p) % 2 for form in present):
            return None
        scales = [form.lowered_to(lead.p)._node if form else x for x, form in zip(terms, given)]
        return lead.scaled(Tensor(node.rebuild([*node.inputs[:-2], *scales])[0]), lead.p)

    def helped(self, program: Program) -> frozenset[Node]:
        """The roots with an even function that reaches an output, and does not meet the bare root on its way."""

        def visit(node: Node, operands: list[Any]) -> Sequence[Any]:
            bare, smooth = (frozenset().union(*[own[at] for own in operands]) for at in (0, 1))
            bare |= {node} if node.op.name in ROOTS else set()
            smooth = (smooth | {self.smoothed[node]} if node in self.smoothed else smooth) - bare
            if node.op is ew.select:
                smooth = operands[1][1] | operands[2][1]
            # What is selected or picked may leave out the entries at the origin.
            found = (frozenset() if node.op is ew.select or node.op in _PICKING else bare), smooth
            return [found if passes_derivatives(node) else (frozenset(), frozenset())] * len(node.types)

        return frozenset().union(*[smooth for _, smooth in fold(program.outputs, {}, visit)])


def smooth_even_functions(program: Program, active: Sequence[bool]) -> Program:
    first = _EvenFunctions()
    changed = first.run(program, active)
    helped = first.helped(changed) if first.replacements else frozenset()
    if helped.issuperset(first.smoothed.values()):
        return changed
    # Where the result has no derivative at the origin anyway, the program stays as cheap as it was written.
    return _EvenFunctions([at for at, root in enumerate(first.roots) if root not in helped]).run(program, active)


def without_root(function: Program) -> Program | None:
    """The scalar function, which takes the square root of its first input, if it is even in that."""
    follower = _EvenFunctions()
    changed = follower.run(function, [at == 0 for at in range(len(function.inputs))])
    roots = follower.reaching(changed.outputs[0]) if follower.replacements else None
    return changed if roots is not None and follower.roots[0] not in roots else None
