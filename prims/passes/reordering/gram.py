"""Two factored values that are about to be multiplied go in, and come out in a form in which that is accurate.

    in:  Σᵣ a[n, r, i] b[n, r, j], twice
    out: Σₖ q[n, k, i] y[n, k, j], twice, where the q[n, k] are orthonormal

The Gram matrices of `a` and `b` would square their range, and also the error where terms cancel: the norm of a finite
difference would keep no digit, and could be negative. Here the terms cancel in `y`, before anything is squared.
"""

from collections.abc import Sequence

from prims.ir.graph import Node
from prims.ir.types import float_limits
from prims.passes.reordering.order import product
from prims.passes.reordering.scaling import largest
from prims.passes.reordering.terms import Factor, Factored, Name, Names, Term, Unfactorable, distinct, sizes, volume
from prims.primitives import build, elementwise as ew

# Each outer product takes equations of its own.
_MOST_OUTER_PRODUCTS = 12


def ready_to_meet(x: Factored, y: Factored) -> tuple[Factored, Factored]:
    ours, theirs = ({factor.node for term in form.terms for factor in term.factors} for form in (x, y))
    if ours == theirs or min(len(x.terms), len(y.terms)) > 1:
        return _orthogonal(x), _orthogonal(y)
    return x, y


def _sides(form: Factored) -> tuple[Names, Names, Names]:
    """The names of the rows, and of the two sides of each row's outer products. The second side is the wider one."""
    first = sorted(form.terms[0].factors, key=lambda factor: -factor.node.size)
    if len(first) < 2 or any(term.tied for term in form.terms):
        raise Unfactorable
    x, y = (factor.names for factor in first[:2])
    rows = tuple(name for name in form.names if name in x and name in y)
    ours = tuple(name for name in form.names if name in x and name not in y)
    theirs = tuple(name for name in form.names if name not in x)
    left, right = sorted((ours, theirs), key=lambda names: (len(names), volume(names)))
    if not left:
        raise Unfactorable
    return rows, left, right


def _vectors(term: Term, rows: Names, left: Names, right: Names) -> tuple[Node, Node]:
    """Both sides of a term's outer products, as [rows, product, entry]. The first has no entry larger than 1."""
    ours = [factor for factor in term.factors if not set(left).isdisjoint(factor.names)]
    theirs = sorted((factor for factor in term.factors if factor not in ours), key=lambda factor: -factor.node.size)
    own, other = (distinct(*[factor.names for factor in side]) for side in (ours, theirs))
    inner = tuple(name for name in term.summed if name in own and name in other)
    if not set(right).isdisjoint(own) or volume(inner) > _MOST_OUTER_PRODUCTS:
        raise Unfactorable
    dtype, each = term.factors[0].node.dtype, rows + inner
    ours_alone = tuple(name for name in term.summed if name in own and name not in inner)
    a = Factor(product(Term(tuple(ours), 1, ours_alone), each + left, dtype), each + left)
    size = largest(a._replace(node=ew.abs_(a.node)), each)
    divisor = size._replace(node=ew.maximum(size.node, build.full(size.node.type, float_limits(dtype).tiny)))
    rest = Term(
        (*theirs[:1], size, *theirs[1:]), term.coefficient, tuple(name for name in term.summed if name not in own)
    )
    lead = [*sizes(rows), volume(inner)]
    return (
        build.reshape(ew.div(a.node, divisor.spread(a.names)), [*lead, volume(left)]),
        build.reshape(product(rest, each + right, dtype), [*lead, volume(right)]),
    )


def _orthogonal(form: Factored) -> Factored:
    rows, left, right = _sides(form)
    pairs = [_vectors(term, rows, left, right) for term in form.terms]
    a, b = (build.concatenate(side, len(rows)) for side in zip(*pairs))
    several = (count := a.shape[-2]) > 1
    if count > _MOST_OUTER_PRODUCTS or (several and len(left) > 1):
        raise Unfactorable
    a, b = _gram_schmidt(a, b) if several else (a, b)
    summed = (Name(count),) if several else ()
    q, y = (
        Factor(build.reshape(x, sizes(rows + summed + own)), rows + summed + own) for x, own in ((a, left), (b, right))
    )
    return Factored(form.axes, (Term((q._replace(bounded=True, orthonormal=several), y), 1, summed),))


def _gram_schmidt(a: Node, b: Node) -> Sequence[Node]:
    """Orthonormal `q`, and `y`, with the same sum of outer products."""
    each, along = a.ndim - 2, a.ndim - 1
    lengths = build.sum_over(ew.mul(a, a), [along])
    # What is left of a vector that depends on the earlier ones is noise, which need not be orthogonal to them.
    noise = build.scale(lengths, (4 * float(float_limits(a.dtype).eps)) ** 2)
    qs, ys = [], []
    for at in range(count := a.shape[each]):
        first = build.take_one(a, each, 0)
        squared = build.sum_over(ew.mul(first, first), [each])
        divisor = ew.select(
            ew.le(squared, build.take_one(noise, each, at)), build.full(squared.type, float("inf")), squared
        )
        qs.append(ew.div(first, build.broadcast(ew.sqrt(divisor), first.shape, [each])))
        q = build.broadcast(qs[-1], a.shape, [each])
        shares = build.sum_over(ew.mul(a, q), [along])
        ys.append(build.sum_over(ew.mul(build.broadcast(shares, b.shape, [along]), b), [each]))
        a = ew.sub(a, ew.mul(build.broadcast(shares, a.shape, [along]), q))
        a, b = (build.slice_axis(x, each, 1, count - at) for x in (a, b))
    return [build.stack(side, each) for side in (qs, ys)]
