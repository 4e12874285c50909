"""Even functions of a square root, a 2-norm or a modulus become functions of its square.

    in:  cos(2 * norm(x))
    out: C(sum((2 * x) ** 2)), where C(z) = cos(√z) is smooth at 0

Each value that is followed has the form rᵖ · factor, where r is the root. With an even p ≥ 0 it needs no root.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from autodiff import numpy as xp
from autodiff.derivatives import gathering, slicing
from autodiff.derivatives.kinds import Bilinear, Linear
from autodiff.derivatives.requests import identity
from autodiff.derivatives.rule import passes_derivatives, rule_of
from autodiff.numpy.powers import ROOTS
from autodiff.smoothing.factors import Factors, factors_of
from autodiff.smoothing.following import Follower
from autodiff.smoothing.of_roots import SERIES, of_root, valued
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, fold, topological
from prims.ir.program import Program
from prims.ir.types import has_tangent, is_float
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.complex_numbers import conj
from prims.primitives.uniform import uniform_value
from prims.primitives.views import source

_NORMS = ("norm", "hypot", "modulus")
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
    # A node with this value that needs no root.
    value: Node | None = None

    @property
    def is_odd(self) -> bool:
        return self.p > 0 and self.p % 2 == 1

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

    def known_as(self, value: Tensor) -> "_Power":
        return replace(self, value=value._node)

    def squared(self) -> Any:
        if self.p == 1 and self.r is self.root and self.scale.dtype == self.r.dtype:
            return _square_of(self.root, self.factor)
        return Tensor(self.square) ** self.p * self.scale * self.scale

    def lowered_to(self, p: int) -> Tensor:
        """The factor for a lower power of the same parity."""
        return self.scale if p == self.p else self.scale * Tensor(self.square) ** ((self.p - p) // 2)


def _square_of(root: Node, scale: Node | None = None) -> Any:
    """The square of a root times `scale`. Scaling before squaring keeps the range that a norm has."""
    if root.op.name not in _NORMS:
        return Tensor(root.inputs[0]) * Tensor(scale) * Tensor(scale) if scale else Tensor(root.inputs[0])
    axes = root.params.get("axes", ())
    parts = [Tensor(x) * Tensor(build.broadcast(scale, x.shape, axes)) if scale else Tensor(x) for x in root.inputs]
    return reduce(xp.add, [(x * xp.conj(x)).real for x in parts]).sum(axes)


def _can_vanish(root: Node) -> bool:
    if root.op.name in ("norm", "modulus"):
        return bool(root.params.get("p", 2) == 2)
    x = root.inputs[0]
    terms = root.inputs if root.op.name == "hypot" else x.inputs if x.op in (ew.add, ew.maximum) else ()
    return not any((number := uniform_value(term)) is not None and number > 0 for term in terms)


def _series_name(node: Node) -> str | None:
    if node.op is ew.atan2:
        return "atan" if uniform_value(node.inputs[1]) == 1 else None
    name = node.op.name + "'" * node.params.get("n", 0)
    return name if name in SERIES else None


def _combination(node: Node, forms: list[_Power | None]) -> _Power | None:
    """A sum, a difference or a choice of two powers of one parity, or of one and zero."""
    terms, given = node.inputs[-2:], forms[-2:]
    present = [form for form in given if form]
    if not present or any(form is None and uniform_value(x) != 0 for x, form in zip(terms, given)):
        return None
    lead = min(present, key=lambda form: form.p)
    if any(form.entries != lead.entries or (form.p - lead.p) % 2 for form in present):
        return None
    scales = [form.lowered_to(lead.p)._node if form else x for x, form in zip(terms, given)]
    if node.op is ew.select and len(present) == 1:
        if lead.p <= 0:
            return None
        # What is discarded may be NaN, which a zero factor would not hide.
        r, square = (
            ew.select(node.inputs[0], *[x if own else build.zeros(x.type) for own in given])
            for x in (lead.r, lead.square)
        )
        lead = replace(lead, r=r, square=square)
    return lead.scaled(Tensor(node.rebuild([*node.inputs[:-2], *scales])[0]), lead.p)


class _EvenFunctions(Follower[_Power]):
    sources = ROOTS

    def __init__(self, left_alone: Sequence[int] = ()) -> None:
        super().__init__()
        self.roots: list[Node] = []
        self.smoothed: dict[Node, Node] = {}
        self._left_alone, self._cosines = left_alone, dict[Node, Node]()

    def is_norm(self, root: Node) -> bool:
        """Whether it is the root of something quadratic. That of a plain number has only one side at 0."""

        def is_square(node: Node) -> bool:
            if node.op.name == "power":
                return not node.params["exponent"] % 2
            return isinstance(rule_of(node.op), Bilinear) and all(None in self.reaching(x) for x in node.inputs)

        def passes_on(node: Node) -> bool:
            linear = node.op in (ew.div, ew.maximum, ew.abs_) or isinstance(rule_of(node.op), Linear | Bilinear)
            return linear and not is_square(node)

        before = topological(root.inputs, enter=passes_on)
        return root.op.name in _NORMS or any(is_square(x) for own in (root, *before) for x in own.inputs)

    def start(self, equation: Node) -> None:
        self.roots.append(equation)
        wanted = is_float(equation.dtype) and len(self.roots) - 1 not in self._left_alone
        if wanted and _can_vanish(equation) and self.is_norm(equation):
            self.forms[equation] = _Power(equation, equation, _square_of(equation)._node)

    def replacement(self, node: Node) -> Node:
        forms = [self.forms.get(x) for x in node.inputs]
        if (form := self._of_exponentials(node)) is None and node.op.name in ("norm", "hypot"):
            return self._of_norms(node) if any(own and own.is_odd for own in forms) else node
        if form is None and any(forms) and has_tangent(node.dtype):
            form = self._derive(node, forms)
        if form is None:
            return node
        cancels = node.op is ew.div and forms[1] is not None
        if form.value is None and form.is_smooth and (cancels or not all(own.is_smooth for own in forms if own)):
            form = form.known_as(valued(form.lowered_to(0), Tensor(node)) if form.p else form.scale)
        result = form.value or node
        if form.value:
            self.smoothed[result] = form.root
        if form.p or result in self._cosines:
            self.forms[result] = replace(form, value=None)
        return result

    def _derive(self, node: Node, forms: list[_Power | None]) -> _Power | None:
        op, first = node.op, forms[0]
        if op in (ew.mul, ew.div):
            return self._product(node, forms)
        if op in (ew.add, ew.sub, ew.select):
            return self._one_minus_cosine(node) or _combination(node, forms)
        if first is None:
            return None
        if op in _MOVING or (op is ew.convert and is_float(node.dtype) and first.r.dtype == first.scale.dtype):
            r, square, factor = (
                node.rebuild([x, *node.inputs[1:]])[0] for x in (first.r, first.square, first.scale._node)
            )
            return replace(first, r=r, square=square, factor=first.factor and factor)
        widens = op is ew.convert and xp.promote_types(first.scale.dtype, node.dtype) == node.dtype
        if widens or op in (ew.neg, ew.abs_, conj):
            return first.scaled(Tensor(node.rebuild([first.scale._node])[0]))
        if op.name in ("power", "negative_power") and isinstance(k := node.params["exponent"], int) and k:
            form = first.scaled(first.scale**k, first.p * k)
            is_even = first.is_odd and form.is_smooth
            return form.known_as(valued(first.squared() ** (k // 2), Tensor(node))) if is_even else form
        name = _series_name(node)
        return self._function(name, first, node.inputs[0]) if name and first.is_odd and is_float(node.dtype) else None

    def _function(self, name: str, form: _Power, x: Node, times: int = 1) -> _Power:
        value = of_root(name, form.squared(), Tensor(x))
        value = value if times == 1 else times * value
        if SERIES[name].odd:
            return form.scaled(form.scale * value)
        if name == "cos":
            self._cosines[value._node] = x
        return form.scaled(value, 0).known_as(value)

    def _one_minus_cosine(self, node: Node) -> _Power | None:
        """As 2 sin²(y / 2) it may yet be divided by r²."""
        cosine = next((x for x in node.inputs if x in self._cosines), None)
        if node.op is not ew.sub or cosine is None or not any(uniform_value(x) == 1 for x in node.inputs):
            return None
        angle = self.forms[self._cosines[cosine]]
        half = angle.scale * of_root("sin", 0.25 * angle.squared(), 0.5 * Tensor(self._cosines[cosine]))
        return angle.scaled((0.5 if cosine is node.inputs[1] else -0.5) * half * half, 2 * angle.p)

    def _of_exponentials(self, node: Node) -> _Power | None:
        """`exp(y) ± exp(-y)`."""
        if node.op not in (ew.add, ew.sub) or not is_float(node.dtype) or any(x.op is not ew.exp for x in node.inputs):
            return None
        a, b = (self.forms.get(x.inputs[0]) for x in node.inputs)
        if not (a and b and a.is_odd and (a.entries, a.p) == (b.entries, b.p)):
            return None
        opposite = factors_of(a.scale._node) == factors_of(b.scale._node).times(Factors(-1))
        name = "cosh" if node.op is ew.add else "sinh"
        return self._function(name, a, node.inputs[0].inputs[0], 2) if opposite else None

    def _of_norms(self, node: Node) -> Node:
        """A 2-norm is even in each of its entries."""
        if node.params.get("p", 2) != 2:
            return node
        spelled = lambda *xs: [ew.sqrt(_square_of(node.rebuild(xs)[0])._node)]
        (root,) = self.through(Program.build([x.type for x in node.inputs], spelled), node)
        result = valued(Tensor(root), Tensor(node))._node
        self.forms.update({result: self.forms[root]} if root in self.forms else {})
        return result

    def _product(self, node: Node, forms: list[_Power | None]) -> _Power:
        lead = min(filter(None, forms), key=lambda form: form.is_smooth)
        a, b = (
            form if form and form.entries == lead.entries else lead.scaled(Tensor(x), 0)
            for x, form in zip(node.inputs, forms)
        )
        if node.op is ew.div:
            return lead.scaled(a.scale / b.scale, a.p - b.p)
        form = lead.scaled(a.scale * b.scale if a.factor and b.factor else a.scale if a.factor else b.scale, a.p + b.p)
        return form.known_as(valued(a.squared(), Tensor(node))) if a is b and a.is_odd else form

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


class _OfAnyRoot(_EvenFunctions):
    def is_norm(self, root: Node) -> bool:
        return True


def without_root(function: Program) -> Program | None:
    """The scalar function, which takes the square root of its first input, if it is even in that."""
    follower = _OfAnyRoot()
    changed = follower.run(function, [at == 0 for at in range(len(function.inputs))])
    roots = follower.reaching(changed.outputs[0]) if follower.replacements else None
    return changed if roots is not None and follower.roots[0] not in roots else None
