"""Sums and products over eigenpairs or singular triples become functions of the matrix.

    in:  λ, V = eigh(a); sum(log(λ)), V @ (sqrt(λ) * (V.T @ b))
    out: trace(log(a)), sqrt(a) @ b

From each factorisation on, a value is followed for as long as it is a sum of terms. It is replaced once no entry of it
stands for a single eigenpair any more. All else keeps the derivatives of single eigenpairs, which are NaN at a tie.
"""

from collections.abc import Callable, Sequence
from functools import partial

from autodiff import numpy as xp
from autodiff.derivatives.reverse import active_nodes
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.smoothing.following import Follower
from autodiff.smoothing.forms import Forms, Sum
from autodiff.smoothing.polynomials import Polynomials
from autodiff.smoothing.spellings import spelling
from autodiff.smoothing.sums import FunctionOfMatrix, grouped, over_all
from autodiff.smoothing.symmetry import either, with_first_derivatives
from autodiff.smoothing.terms import FACTORISATIONS, INDEX, Part, Row, Term, positions, size_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, behind, topological
from prims.ir.program import Program
from prims.ir.types import ArrayType, has_tangent, is_complex, is_float, real_dtype, without
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import literal
from prims.primitives.views import own_axes

_MOST_TERMS, _LONGEST_FUNCTION = 64, 400
# A derivative in weights that differ among the eigenvalues costs one matrix function for each.
_MOST_ACTIVE_WEIGHTS = 16


def _term_of(spectrum: Node, side: int) -> Term:
    (a,), y = spectrum.inputs, spectrum.results[side]
    leading, last = own_axes(a)[:-2], [(INDEX,), (a.ndim - 2, INDEX), (INDEX, a.ndim - 1)][side]
    function = Program.build([ArrayType((), real_dtype(a.dtype))], lambda x: [literal(1, a.dtype) if side else x])
    is_conjugate = side == 2 and is_complex(a.dtype)
    rows = (Row(side, is_conjugate, positions([y.shape[side - 3]], (last[side - 1],))),) if side else ()
    chosen = positions([size_of(spectrum)], (INDEX,))
    return Term(spectrum, leading + last, positions(a.shape[:-2], leading), chosen, function, (), rows)


def _is_orthogonal(term: Term) -> bool:
    """Whether the matrices are all the vectors of one side, or the product of two such, of a real square matrix."""
    size = size_of(term.spectrum)
    if term.parameters or term.factors or not is_float(term.dtype) or not ScalarFunction(term.function).is_constant:
        return False
    whole, parts = positions([size], ()).node, [term.chosen, *[row.entries for row in term.rows]]
    ends = {label for part in parts[-2:] for label in part.labels}
    fits = len(ends) == 2 and ends == set(term.axes[-2:]) and set(term.matrix.labels) <= set(term.axes)
    return fits and all(part.node is whole for part in parts)


class _Spectra(Follower[Sum]):
    sources = FACTORISATIONS
    forms: Forms

    def __init__(self) -> None:
        super().__init__()
        self.forms = Forms()
        self._polynomials = Polynomials(self.forms.single, lambda x: not self._reads_eigenpairs(x))
        self._as_written: dict[Node, Node] = {}
        # Replacements that read only some of the eigenvalues, and those known to read them all alike.
        self._partial: list[Node] = []
        self._whole: set[Node] = set()
        # `prod` and a small `det` are trees of products. Equal equations are one node, so their roots can be foreseen.
        self._foreseen: dict[Node, Callable[[], Node | None]] = {}

    def start(self, equation: Node) -> None:
        if size_of(equation) > 1:
            for side, y in enumerate(equation.results):
                self._give(y, Sum((_term_of(equation, side),)))

    def _reads_eigenpairs(self, node: Node) -> bool:
        return any(self.reaching(node))

    def _is_whole(self, node: Node) -> bool:
        """Whether a symmetric value reads no single eigenpair, and no earlier sum over only some of them."""
        sums = [x for x in self._partial if x is not node and x not in self._whole]
        is_partial = node in active_nodes(topological([node], self._whole), sums)
        return not is_partial and not self._reads_eigenpairs(node)

    def _give(self, node: Node, form: Sum) -> None:
        self.forms[node] = form
        self._foresee_determinant(node, form)

    def _foresee_determinant(self, node: Node, form: Sum) -> None:
        """That of an orthogonal factor is constant, even where the factor has no derivative."""
        if len(form.terms) == 1 and not form.rest and _is_orthogonal(form.terms[0]):
            determinant = xp.linalg.det(Tensor(node))._node
            self._foreseen[determinant] = lambda: ew.stop_gradient(determinant)

    def _product(self, term: Term, whole: Node) -> Node | None:
        found = over_all(term) if self._is_worthwhile(term) else None
        if found is None or isinstance(found.counts, Part) or found.counts.max() > 1:
            return None
        function = FunctionOfMatrix([found], otherwise=1)
        root = behind(whole, shape.reshape)
        return build.reshape(function.product(whole), root.shape) if function.is_affordable else None

    def replacement(self, node: Node) -> Node:
        if node.op is either:
            written, with_slopes = node.inputs
            if self.forms.single(written):
                # Such as 0 · λ, which is still followed.
                return written
            if not self._is_whole(written):
                return with_slopes
            self._whole.add(written)
            return written
        if node in self._foreseen:
            return self._foreseen[node]() or node
        if node.inputs and self.forms and (other := spelling(node, self.forms)):
            program = Program.build([x.type for x in other.operands], lambda *xs: [other.build(*xs)])
            return self.through(program, node, other.operands)[0]
        squares = node.op.name == "power" and not self.forms.keys().isdisjoint(node.inputs[0].inputs)
        if not squares and not any(x in self.forms or x in self._polynomials for x in node.inputs):
            return node
        result = self._follow(node)
        polynomial = self._polynomials.derive(node)
        if polynomial is None or not (result is node or result in self.forms or polynomial.is_mixed):
            return result
        (written,) = node.rebuild([self._as_written.get(x, x) for x in node.inputs])
        is_ready = polynomial.is_mixed and polynomial.is_symmetric
        if is_ready and (smooth := self._polynomials.as_determinants(polynomial, written)):
            if len(polynomial.eigenvalues) == size_of(polynomial.functions[0].spectrum):
                # Where it falls back on what was written, that is no reason to count it as reading eigenpairs.
                self.reach_like(smooth, with_first_derivatives(written, [polynomial.functions[0].spectrum]))
                self._whole.add(smooth)
                return smooth
            result = smooth
            self._partial.append(result)
        self._polynomials[result], self._as_written[result] = polynomial, written
        return result

    def _follow(self, node: Node) -> Node:
        x, first = node.inputs[0], self.forms.single(node.inputs[0])
        starts_product = node.op is shape.slice_ and node.params["steps"] == (2,)
        if starts_product and first and first.is_plain and first.axes[node.params["axes"][0]] == INDEX:
            whole, rest = xp.prod(Tensor(x), node.params["axes"])._node, without(first.axes, node.params["axes"])
            self._foreseen.update(dict.fromkeys(topological([whole], {x}), lambda: None))
            self._foreseen[behind(whole, shape.reshape)] = partial(self._product, first.along(rest), whole)
            return node
        form = self.forms.derive(node)
        if form is None or len(form.terms) > _MOST_TERMS:
            return node
        if any(len(term.function.nodes) > _LONGEST_FUNCTION or not term.is_sound for term in form.terms):
            return node
        self._give(node, form)
        single = len({term.eigenpair for term in form.terms}) == 1 and form.terms[0].is_open
        closed = all(INDEX not in term.axes and term.has_no_phase for term in form.terms)
        return self._settled(node, form) if closed and not single and has_tangent(node.dtype) else node

    def _is_worthwhile(self, term: Term) -> bool:
        """A parameter that reads single eigenpairs would only bring their NaN back."""
        for part in term.parameters:
            reaching, own = self.reaching(part.node), INDEX in part.labels
            if term.spectrum in reaching and (own or INDEX not in term.chosen.labels):
                return False
            if own and reaching and size_of(term.spectrum) > _MOST_ACTIVE_WEIGHTS:
                return False
        return True

    def _settled(self, node: Node, form: Sum) -> Node:
        """The value as a function of the matrix. Unless it treats all eigenpairs alike, it may get more terms."""
        groups = grouped(form.terms) if all(map(self._is_worthwhile, form.terms)) else None
        if not groups:
            return node
        functions = list(map(FunctionOfMatrix, groups))
        if not all(function.is_affordable for function in functions):
            parts = [part for term in form.terms for part in (*term.parameters, *term.factors)]
            alike = all(own.is_even and not own.term.rows for group in groups for own in group)
            shared = not any(INDEX in part.labels or self._reads_eigenpairs(part.node) for part in parts)
            spectra = [term.spectrum for term in form.terms]
            return with_first_derivatives(node, spectra) if alike and shared and not form.rest else node
        result = build.or_zeros(build.add_all([*[own.total(node) for own in functions], form.rest]), node.type)
        if all(own.is_even or isinstance(own.counts, Part) for group in groups for own in group):
            self._foresee_determinant(result, form)
        else:
            self._give(result, form)
            self._partial.append(result)
        return result


def smooth_spectra(program: Program, active: Sequence[bool]) -> Program:
    return _Spectra().run(program, active)
