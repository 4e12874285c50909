"""Iterations that reduce the residual of a linear system on flat vectors. None of them is ever differentiated.

Each takes the operator, a preconditioner, the residual, the norm to aim for, and the steps that are left. It returns a
correction to the solution, the norm that its own recurrence claims for the new residual, and the steps that it took.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autodiff.numpy.complex_numbers import conj, real, squared_magnitude
from autodiff.numpy.creation import astype, eye, zeros, zeros_like
from autodiff.numpy.linalg.solving import solve_triangular
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.numpy.trigonometric import cos
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.control import while_loop
from prims.ir.types import INT32
from prims.primitives.constants import iota

Map = Callable[[Tensor], Tensor]
Progress = tuple[Tensor, Any, Any]
Method = Callable[[Map, Map, Tensor, Tensor, Tensor], Progress]


def _dot(x: Tensor, y: Tensor) -> Any:
    return (conj(x) * y).sum()


def length(x: Tensor) -> Any:
    return sqrt(squared_magnitude(x).sum())


def _ratio(x: Tensor, y: Tensor) -> Any:
    return where(y == 0, 0, x / y)


def _iterate(step: Callable[..., Any], r: Tensor, aim: Tensor, left: Tensor, *state: Any) -> Progress:
    """`step(x, r, *state)` gives whether the recurrence can go on, and the next of those."""

    def going(carry: Any) -> Any:
        steps, sound, _, r, *_ = carry
        return sound & (steps < left) & (length(r) > aim)

    start = zeros_like(left), True, zeros_like(r), r, *state
    steps, _, x, r, *_ = while_loop(going, lambda carry: (carry[0] + 1, *step(*carry[2:])), start)
    return x, length(r), steps


def richardson(apply: Map, _: Map, r: Tensor, aim: Tensor, left: Tensor) -> Progress:
    """The Neumann series. It converges where the identity minus the operator contracts."""
    return _iterate(lambda x, r: (True, x + r, r - apply(r)), r, aim, left)


def conjugate_gradients(apply: Map, precondition: Map, r: Tensor, aim: Tensor, left: Tensor) -> Progress:
    """Its coefficients are real, so the operator need be linear only over the reals, as a complex Hessian is."""

    def step(x: Tensor, r: Tensor, p: Tensor, before: Tensor) -> Any:
        z = precondition(r)
        now = real(_dot(r, z))
        p = z + _ratio(now, before) * p
        q = apply(p)
        alpha = _ratio(now, real(_dot(p, q)))
        return alpha != 0, x + alpha * p, r - alpha * q, p, now

    return _iterate(step, r, aim, left, zeros_like(r), zeros_like(aim))


def stabilised_biconjugate_gradients(apply: Map, precondition: Map, r: Tensor, aim: Tensor, left: Tensor) -> Progress:
    # The residual alone is often orthogonal to what follows when it is a unit vector, as in a Jacobian.
    shadow = r + cos(astype(Tensor(iota(size=r.size, dtype=INT32)), aim.dtype)) * length(r) * (0.1 / r.size**0.5)

    def step(x: Tensor, r: Tensor, carried: Tensor, rho: Tensor) -> Any:
        p = r + carried
        toward = precondition(p)
        v = apply(toward)
        alpha = _ratio(rho, _dot(shadow, v))
        s = r - alpha * v
        onward = precondition(s)
        t = apply(onward)
        omega = _ratio(_dot(t, s), _dot(t, t))
        r = s - omega * t
        after = _dot(shadow, r)
        beta = _ratio(after, rho) * _ratio(alpha, omega)
        return beta != 0, x + alpha * toward + omega * onward, r, beta * (p - omega * v), after

    return _iterate(step, r, aim, left, zeros_like(r), _dot(shadow, r))


@dataclass(frozen=True)
class MinimalResidual:
    """One cycle of GMRES, which counts as one step. It is preconditioned on the right, so the residual is the true one.

    `rotation` is the product of the Givens rotations that have made `triangle` of Arnoldi's Hessenberg matrix.
    """

    restart: int

    def __call__(self, apply: Map, precondition: Map, r: Tensor, aim: Tensor, left: Tensor) -> Progress:
        size, start = min(self.restart, r.size), length(r)
        at = Tensor(iota(size=size + 1, dtype=INT32))

        def claimed(k: Tensor, rotation: Tensor) -> Any:
            return start * abs(rotation[k, 0])

        def step(carry: Any) -> Any:
            k, rotation, triangle, basis = carry
            w, column = apply(precondition(basis[k])), 0
            # Classical Gram-Schmidt is accurate if it is done twice.
            for _ in range(2):
                overlaps = conj(basis @ conj(w))
                w, column = w - overlaps @ basis, column + overlaps
            column, below = rotation @ column, length(w)
            pivot = sqrt(squared_magnitude(column[k]) + below * below)
            c, s, upper, lower = column[k] / pivot, below / pivot, rotation[k], rotation[k + 1]
            rotation = rotation.at[k].set(conj(c) * upper + s * lower).at[k + 1].set(c * lower - s * upper)
            triangle = triangle.at[k].set(where(at == k, pivot, column))
            return k + 1, rotation, triangle, basis.at[k + 1].set(_ratio(w, below))

        identity, basis = eye(size + 1, dtype=r.dtype), where(at[:, None] == 0, r / start, 0)
        going = lambda carry: (carry[0] < size) & (claimed(*carry[:2]) > aim)
        k, rotation, triangle, basis = while_loop(going, step, (zeros((), INT32), identity, identity, basis))
        weights = solve_triangular(triangle, where(at < k, start * rotation[:, 0], 0), lower=True, trans="T")
        return precondition(weights @ basis), claimed(k, rotation), 1
