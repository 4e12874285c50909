import numpy as np
import scipy.linalg
from hypothesis import strategies as st

import autodiff.numpy as xp
from tests.support.records import (
    Call,
    Record,
    axes_of,
    axis_of,
    floats,
    no_such_axis,
    seeds,
    solid_shapes,
    uniform,
    whole,
)

batches = st.sampled_from([(), (2,), (2, 1)])
sizes = st.integers(1, 4)
NOT_SQUARE = [
    (Call(uniform(2, 3)), np.linalg.LinAlgError, "must be square"),
    (Call(uniform(3)), np.linalg.LinAlgError, "needs two axes"),
]
NOT_MATRICES = [NOT_SQUARE[1], (Call(uniform(2, 2).astype(np.float16)), TypeError, "float32")]


def separated(batch, m, n, seed=0, symmetric=False):
    """Matrices whose singular values stay clear of zero and of each other."""
    rng, k = np.random.default_rng(seed), min(m, n)
    u, v = (np.linalg.qr(rng.normal(size=(*batch, size, size)))[0][..., :k] for size in (m, n))
    values = 1 + np.arange(k) * min(1, 3 / max(k, 1)) + rng.uniform(0, 0.2, (*batch, 1, k))
    # The noise tells the two triangles of a symmetric matrix apart.
    return (u * values) @ (u if symmetric else v).mT + rng.uniform(-0.02, 0.02, (*batch, m, n))


def squares(sizes=sizes, **kind):
    return st.builds(lambda batch, n, seed: separated(batch, n, n, seed, **kind), batches, sizes, seeds)


rectangles = st.builds(separated, batches, sizes, sizes, seeds)
EMPTY_SQUARES = [Call(uniform(0, 0)), Call(uniform(0, 4, 4))]
RECTANGLES = [Call(separated((), 4, 2)), Call(separated((2,), 2, 3)), Call(uniform(0, 3, 2)), Call(uniform(2, 0))]


@st.composite
def systems(draw, **options):
    a = draw(squares(symmetric=bool(options)))
    n = a.shape[-1]
    b = draw(floats(st.sampled_from([(n,), (n, 2), (2, n, 1), (3, 1, 1, n, 2)])))
    return Call(a, b, **{name: draw(choices) for name, choices in options.items()})


SYSTEMS = [
    Call(separated((2,), 3, 3, symmetric=True), uniform(3, 1, 3, 2)),
    Call(uniform(0, 0), uniform(0)),
    Call(separated((), 2, 2), uniform(2, 0)),
]
MISFITS = [(Call(uniform(2, 3, 3), uniform(2, 3)), ValueError, r"b\[..., None\]")]


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool) & unit_diagonal, 1, a)
    return np.linalg.solve(a.mT if trans in (1, "T") else a.mT.conj() if trans == "C" else a, b)


def each_matrix(function, a, shapes):
    """SciPy's function on a batch, which may be empty. `shapes` are those of one matrix's results."""
    results = [np.zeros(a.shape[:-2] + shape, a.dtype) for shape in shapes]
    for at in np.ndindex(a.shape[:-2]):
        for result, found in zip(results, function(a[at])):
            result[at] = found
    return results


def lu(a, permute_l=False):
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    of_one = scipy.linalg.lu if k else lambda _: (np.eye(m), 0, 0)
    p, lower, upper = each_matrix(of_one, a, [(m, m), (m, k), (k, n)])
    return (p @ lower, upper) if permute_l else (p, lower, upper)


def lu_factor(a):
    packed, swaps = each_matrix(scipy.linalg.lu_factor, a, [a.shape[-2:], (min(a.shape[-2:]),)])
    return packed, swaps.real.astype(int)


def cho_solve(c, b, lower=False):
    factor = np.tril(c) if lower else np.triu(c).mT.conj()
    return np.linalg.solve(factor @ factor.mT.conj(), b)


def tridiagonal_solve(dl, d, du, b):
    n = d.shape[-1]
    return np.linalg.solve(sum(x[..., None] * np.eye(n, k=k) for k, x in ((-1, dl), (0, d), (1, du))), b)


@st.composite
def banded_systems(draw):
    a, b = draw(systems()).args
    return Call(draw(floats(a.shape[-2:-1])), draw(floats(a.shape[:-1], 5, 7)), draw(floats(a.shape[:-1])), b)


def iterative(name):
    """The matrix is symmetrised for `cg`, so that it stays symmetric along every direction."""
    prepared = lambda a: (a + a.T.conj()) / 2 if name == "cg" else a
    function = lambda a, b, **options: getattr(xp.linalg, name)(prepared(a), b, **{"tol": 1e-15, **options})
    matrices = st.builds(separated, st.just(()), st.just(3), st.just(3), seeds, st.just(name == "cg"))
    return record(
        name,
        st.builds(Call, matrices, floats((3,))),
        [Call(uniform(0, 0), uniform(0))],
        [
            (Call(uniform(2, 2, 2), uniform(2)), ValueError, "a function or a square matrix"),
            (Call(uniform(2, 2), uniform(2), x0=uniform(3)), ValueError, "structure and shapes of b"),
            (Call(uniform(2, 2), uniform(2), tol=-1.0), ValueError, "tol must be one number, 0 or more"),
        ],
        lambda a, b: (np.linalg.solve(prepared(a), b), np.int32(0)),
        function=function,
    )


def eigenpairs(module):
    def normal_form(a, **options):
        values, vectors = module.linalg.eigh(a, **options)
        return values, vectors[..., :, None, :] * vectors[..., None, :, :].conj()

    return normal_form


def general_eigenpairs(module):
    """Conjugate values tie in their real parts, so the order is by a slanted direction."""

    def normal_form(a):
        values, vectors = module.linalg.eig(a)
        order = module.argsort((values * (1 + 0.1j)).real, -1)
        values, vectors = (
            module.take_along_axis(values, order, -1),
            module.take_along_axis(vectors, order[..., None, :], -1),
        )
        return values + 0j, vectors[..., :, None, :] * vectors[..., None, :, :].conj() + 0j

    return normal_form


def singular_triples(module):
    def normal_form(a):
        u, s, vh = module.linalg.svd(a, full_matrices=False)
        return s, u[..., :, :, None] * vh[..., None, :, :]

    return normal_form


def of_symmetric_part(name):
    def reference(a):
        each = [getattr(scipy.linalg, name)((a[at] + a[at].T.conj()) / 2) for at in np.ndindex(a.shape[:-2]) if a.size]
        return np.array(each, a.dtype).reshape(a.shape)

    return reference


def least_squares(a, b):
    x, _, rank, s = np.linalg.lstsq(a, b)
    return x, np.atleast_1d((abs(a @ x - b) ** 2).sum(0)), np.int64(rank), s


@st.composite
def fits(draw):
    m, n = draw(sizes), draw(sizes)
    return Call(separated((), m, n, draw(seeds)), draw(floats(st.sampled_from([(m,), (m, 2)]))))


vector_orders = st.sampled_from([2, 1, 0, 3, 4, 2.5, 0.5, -1, -2, np.inf, -np.inf])
matrix_orders = st.sampled_from(["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
away_from_zero = floats(solid_shapes).map(lambda x: x + 0.3 * np.sign(x))


@st.composite
def vector_norms(draw, axes):
    x = draw(away_from_zero)
    return Call(x, ord=draw(vector_orders), axis=draw(axes(x.ndim)), keepdims=draw(st.booleans()))


def record(name, calls, edges, errors, reference=None, **more):
    return Record(f"linalg.{name}", reference or getattr(np.linalg, name), calls, edges, errors, **more)


uplo = st.sampled_from("LU")
BAD_UPLO = (Call(uniform(2, 2), UPLO="X"), ValueError, "'L' or 'U'")

RECORDS = [
    record(
        "norm",
        vector_norms(axis_of),
        [
            *[Call(x) for x in (uniform(), uniform(0), uniform(2, 3, 2), whole(3))],
            *[Call(separated((2,), 2, 3), ord, (2, 1), True) for ord in (1, "nuc")],
        ],
        [
            (Call(uniform(3), "fro"), ValueError, "not one for vectors"),
            (Call(uniform(2, 2), 3), ValueError, "not one for matrices"),
            (Call(uniform(2, 2, 2), 2), ValueError, "one axis or two"),
        ],
    ),
    record(
        "vector_norm",
        vector_norms(axes_of),
        [Call(uniform()), Call(uniform(0, 2), axis=0, ord=3)],
        [no_such_axis(uniform(2), axis=1)],
    ),
    record(
        "matrix_norm",
        st.builds(Call, rectangles, ord=matrix_orders, keepdims=st.booleans()),
        [Call(uniform(0, 2, 2), ord=1), Call(separated((), 3, 2), ord=2)],
        NOT_SQUARE[1:],
    ),
    record("solve", systems(), SYSTEMS, MISFITS),
    record(
        "solve_triangular",
        systems(trans=st.sampled_from([0, 1, "N", "T", "C"]), lower=st.booleans(), unit_diagonal=st.booleans()),
        SYSTEMS,
        [*MISFITS, (Call(uniform(2, 2), uniform(2), trans="X"), ValueError, "trans is 'X'")],
        solve_triangular,
    ),
    record(
        "tridiagonal_solve",
        banded_systems(),
        [
            Call(*uniform(3, 2, 4), uniform(3, 1, 4, 2)),
            # Elimination without pivoting would divide by zero.
            Call(uniform(2), np.array([0.0, 1]), uniform(2), uniform(2)),
            Call(*uniform(3, 1), uniform(1)),
            Call(*uniform(3, 0), uniform(0)),
        ],
        [(Call(uniform(2), uniform(3), uniform(2), uniform(3)), ValueError, "one length")],
        tridiagonal_solve,
    ),
    record("lu", st.builds(Call, rectangles, permute_l=st.booleans()), RECTANGLES, NOT_MATRICES, lu),
    record("lu_factor", st.builds(Call, rectangles), RECTANGLES[2:], NOT_MATRICES, lu_factor),
    record(
        "lu_solve",
        systems(trans=st.sampled_from([0, 1])),
        [Call(separated((2,), 3, 3), uniform(3), trans=1), Call(separated((), 4, 4), uniform(2, 4, 1)), *SYSTEMS[1:]],
        MISFITS,
        lambda a, b, trans=0: np.linalg.solve(a.mT if trans else a, b),
        function=lambda a, b, trans=0: xp.linalg.lu_solve(xp.linalg.lu_factor(a), b, trans),
    ),
    record(
        "cho_factor",
        st.builds(Call, squares(symmetric=True), lower=st.booleans()),
        EMPTY_SQUARES,
        NOT_SQUARE,
        lambda a, lower=False: np.linalg.cholesky(a, upper=not lower),
        function=lambda a, lower=False: xp.linalg.cho_factor(a, lower)[0],
    ),
    record(
        "cho_solve",
        systems(lower=st.booleans()),
        SYSTEMS,
        MISFITS,
        cho_solve,
        function=lambda c, b, lower=False: xp.linalg.cho_solve((c, lower), b),
    ),
    *map(iterative, ("cg", "bicgstab", "gmres")),
    record("inv", st.builds(Call, squares()), [*EMPTY_SQUARES, Call(whole(2, 2))], NOT_SQUARE),
    record("det", st.builds(Call, squares()), [*EMPTY_SQUARES, Call(separated((2,), 4, 4))], NOT_SQUARE),
    record("slogdet", st.builds(Call, squares()), EMPTY_SQUARES, NOT_SQUARE),
    record("cholesky", st.builds(Call, squares(symmetric=True), upper=st.booleans()), EMPTY_SQUARES, NOT_SQUARE),
    record(
        "eigh",
        st.builds(Call, squares(symmetric=True), UPLO=uplo),
        EMPTY_SQUARES,
        [*NOT_SQUARE, BAD_UPLO],
        eigenpairs(np),
        function=eigenpairs(xp),
    ),
    record(
        "eig",
        st.builds(Call, squares()),
        EMPTY_SQUARES,
        NOT_SQUARE,
        general_eigenpairs(np),
        function=general_eigenpairs(xp),
    ),
    record(
        "eigvals",
        st.builds(Call, squares()),
        EMPTY_SQUARES,
        NOT_SQUARE,
        lambda a: np.exp(np.linalg.eigvals(a) + 0j).sum(-1),
        function=lambda a: xp.exp(xp.linalg.eigvals(a)).sum(-1),
    ),
    record("eigvalsh", st.builds(Call, squares(symmetric=True), UPLO=uplo), EMPTY_SQUARES, [BAD_UPLO]),
    record(
        "svd",
        st.builds(Call, rectangles),
        RECTANGLES,
        NOT_MATRICES,
        singular_triples(np),
        function=singular_triples(xp),
    ),
    record("svdvals", st.builds(Call, rectangles), RECTANGLES, NOT_MATRICES),
    record(
        "qr",
        st.builds(Call, rectangles, st.sampled_from(["reduced", "r"])),
        RECTANGLES,
        [*NOT_MATRICES, (Call(uniform(2, 2), "raw"), ValueError, "mode is 'raw'")],
    ),
    record(
        "pinv",
        st.builds(Call, rectangles),
        RECTANGLES,
        [*NOT_MATRICES, (Call(uniform(2, 2), 0.1, rtol=0.1), ValueError, "only one")],
    ),
    record(
        "lstsq",
        fits(),
        [Call(separated((), 3, 2), uniform(3, 0))],
        [(Call(uniform(3, 2), uniform(2)), ValueError, "as many rows")],
        least_squares,
    ),
    record(
        "expm",
        st.builds(Call, squares()),
        EMPTY_SQUARES,
        NOT_SQUARE,
        lambda a: scipy.linalg.expm(a) if a.size else a,
    ),
    *[
        record(name, st.builds(Call, squares(symmetric=True)), EMPTY_SQUARES, NOT_SQUARE, of_symmetric_part(name))
        for name in ("sqrtm", "logm")
    ],
    record(
        "matrix_power",
        st.builds(Call, squares(), st.integers(-3, 5)),
        [Call(uniform(0, 0), 2), Call(whole(2, 2), 3), Call(uniform(2, 3, 3), 0), Call(uniform(0, 0), -2)],
        [(Call(uniform(2, 2), 0.5), TypeError, "integer"), (Call(uniform(2, 3), 2), ValueError, "must be square")],
    ),
]
