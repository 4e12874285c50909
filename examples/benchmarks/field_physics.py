"""Wavefunctions, potentials, sparse matrices and generative models, each as a `Workload`."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload

FLOAT = np.float32


class Draw:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape, scale=1.0):
        return (scale * self.rng.normal(size=shape)).astype(FLOAT)

    def matrix(self, m, n):
        return self.normal(m, n, scale=m**-0.5)

    def dense(self, m, n):
        return self.matrix(m, n), self.normal(n, scale=0.1)


def affine(layer, x):
    return x @ layer[0] + layer[1]


# The few names that the engines spell differently.


def nn(E):
    return E.nn if hasattr(E, "lax") else E.numpy


def segment_sum(E, data, ids, count):
    return getattr(E, "ops", E.numpy).segment_sum(data, ids, count)


def scan(E, *args):
    return getattr(E, "lax", E).scan(*args)


def conv(E, x, kernel, stride):
    if hasattr(E, "lax"):
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    return E.numpy.conv(x, kernel, stride, "SAME")


# Neural quantum Monte Carlo: one step is the local kinetic energy of a batch of walkers.

NUCLEI = np.array([[0, 0, -1.0], [0, 0, 1.0]], FLOAT)


def nuclear_features(xp, r):
    offsets = r[:, None] - NUCLEI
    distance = xp.sqrt(xp.sum(offsets**2, axis=-1, keepdims=True))
    features = xp.concatenate([offsets, distance], axis=-1) * (xp.log1p(distance) / distance)
    return features.reshape(len(r), -1), distance[..., 0]


def orbital_params(draw, width, electrons, determinants):
    shape = (len(NUCLEI), determinants * electrons)
    return [
        (draw.matrix(width, shape[1]), 0.5 + 0.1 * draw.normal(*shape), 1 + 0.1 * draw.normal(*shape)) for _ in "ud"
    ]


def log_determinants(xp, params, h, distance):
    n = len(h)
    rows = [
        (h[spin] @ w) * xp.sum(weight * xp.exp(-distance[spin][..., None] * decay), axis=1)
        for (w, decay, weight), spin in zip(params, (slice(None, n // 2), slice(n // 2, None)))
    ]
    # Untrained orbitals are singular in float32. The diagonal stands in for pretraining, so that results compare.
    matrices = xp.concatenate(rows).reshape(n, -1, n).transpose(1, 0, 2) / n + 4 * np.eye(n, dtype=FLOAT)
    signs, logs = xp.linalg.slogdet(matrices)
    largest = xp.max(logs)
    return xp.log(xp.abs(xp.sum(signs * xp.exp(logs - largest)))) + largest


def kinetic(log_psi, params, electrons, walkers):
    def batched(E, local):
        return lambda params, xs: E.vmap(lambda x: -0.5 * local(partial(log_psi, E, params), x))(xs)

    def obvious(E, f, x):
        return E.numpy.trace(E.hessian(f)(x)) + E.numpy.sum(E.grad(f)(x) ** 2)

    def by_loop(f, x):
        slope, along = jax.linearize(jax.grad(f), x)
        units = jnp.eye(len(x), dtype=x.dtype)
        return jax.lax.fori_loop(0, len(x), lambda i, total: total + along(units[i])[i], jnp.sum(slope**2))

    def by_folx(threshold, f, x):
        import folx

        out = folx.forward_laplacian(f, sparsity_threshold=threshold)(x)
        return out.laplacian + jnp.sum(out.jacobian.dense_array**2)

    rewrites = {"loop": by_loop, "folx dense": partial(by_folx, 0), "folx sparse": partial(by_folx, 6)}
    return Workload(
        lambda E: batched(E, partial(obvious, E)),
        (params, Draw(1).normal(walkers, 3 * electrons)),
        {name: batched(jax, local) for name, local in rewrites.items()},
        # `step(jax)` compiles, but on jaxlib 0.10.2 with two cores it has disagreed with all the others, and has hung.
        nests_elsewhere=False,
    )


def ferminet(electrons=16, walkers=16, one=128, two=32, determinants=4):
    """A stream for each electron and one for each pair, three layers, full determinants."""

    def log_psi(E, params, x):
        xp, r, half = E.numpy, x.reshape(-1, 3), electrons // 2
        singles, pairs, orbitals = params
        h, distance = nuclear_features(xp, r)
        offsets, same = r[:, None] - r[None], np.eye(electrons, dtype=FLOAT)[..., None]
        g = xp.concatenate([offsets, xp.sqrt(xp.sum(offsets**2, axis=-1, keepdims=True) + same) * (1 - same)], axis=-1)
        for single, pair in itertools.zip_longest(singles, pairs):
            pooled = [xp.broadcast_to(xp.mean(part, axis=0), h.shape) for part in (h[:half], h[half:])]
            pooled += [xp.mean(part, axis=0) for part in (g[:half], g[half:])]
            new = xp.tanh(affine(single, xp.concatenate([h, *pooled], axis=-1)))
            h = new + h if new.shape == h.shape else new
            if pair is not None:
                new = xp.tanh(affine(pair, g))
                g = new + g if new.shape == g.shape else new
        return log_determinants(xp, orbitals, h, distance)

    draw = Draw()
    singles = [draw.dense(3 * m + 2 * k, one) for m, k in ((4 * len(NUCLEI), 4), (one, two), (one, two))]
    params = singles, [draw.dense(4, two), draw.dense(two, two)], orbital_params(draw, one, electrons, determinants)
    return kinetic(log_psi, params, electrons, walkers)


def attend(E, q, k, v, heads=4):
    xp = E.numpy
    q, k, v = (a.reshape(len(a), heads, -1) for a in (q, k, v))
    weights = nn(E).softmax(xp.einsum("ihd,jhd->hij", q, k) / q.shape[-1] ** 0.5, axis=-1)
    return xp.einsum("hij,jhd->ihd", weights, v).reshape(len(v), -1)


def transformer(sparse_keys, electrons=16, walkers=16, width=128, depth=2, determinants=4):
    """Self-attention (Psiformer); with `sparse_keys`, queries and keys see only their own electron (LapNet)."""

    def log_psi(E, params, x):
        xp, r = E.numpy, x.reshape(-1, 3)
        embedding, blocks, orbitals = params
        features, distance = nuclear_features(xp, r)
        spins = np.repeat(np.array([[1], [-1]], FLOAT), electrons // 2, axis=0)
        own = h = features @ embedding[1:] + spins * embedding[0]
        for wq, wk, wv, wo, mix, private in blocks:
            source = own if sparse_keys else h
            h = h + attend(E, source @ wq, source @ wk, h @ wv) @ wo
            h = h + xp.tanh(affine(mix, h))
            for layer in private:
                own = own + xp.tanh(affine(layer, own))
        i, j = np.triu_indices(electrons, 1)
        cusp = -0.5 * xp.sum(1 / (1 + xp.sqrt(xp.sum((r[i] - r[j]) ** 2, axis=-1))))
        return log_determinants(xp, orbitals, h, distance) + cusp

    draw = Draw()
    square = partial(draw.dense, width, width)
    blocks = [
        (*(draw.matrix(width, width) for _ in "qkvo"), square(), [square() for _ in range(2 * sparse_keys)])
        for _ in range(depth)
    ]
    params = draw.matrix(4 * len(NUCLEI) + 1, width), blocks, orbital_params(draw, width, electrons, determinants)
    return kinetic(log_psi, params, electrons, walkers)


# Interatomic potentials.


def fcc(cells):
    """A rattled periodic crystal whose nearest neighbours are 1 apart, and the side of its box."""
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    sites = (np.array(list(np.ndindex(cells, cells, cells)))[:, None] + basis).reshape(-1, 3) * 2**0.5
    return (sites + Draw(cells).normal(*sites.shape, scale=0.02)).astype(FLOAT), cells * 2**0.5


def neighbours(r, box, cutoff):
    offsets = r[:, None] - r[None]
    shifts = -box * np.round(offsets / box)
    i, j = np.nonzero((np.linalg.norm(offsets + shifts, axis=-1) < cutoff) & ~np.eye(len(r), dtype=bool))
    return i.astype(np.int32), j.astype(np.int32), shifts[i, j].astype(FLOAT)


def equivariant(graphs=4, cells=3, width=32, depth=2):
    """Energy, force and stress training with features of rank 0, 1 and 2, as in NequIP.

    The graphs are one padded batch, as jraph makes them: the neighbour list is data, and padding edges are loops on a
    padding atom, so they have length zero.
    """
    cutoff, radial = 1.2, 8
    r, box = fcc(cells)
    i, j, shifts = neighbours(r, box, cutoff)
    atoms, spare = graphs * len(r) + 1, graphs * len(i) // 8
    draw = Draw()
    join = lambda ids: np.concatenate([*(ids + g * len(r) for g in range(graphs)), np.full(spare, atoms - 1, np.int32)])
    batch = {
        "r": np.concatenate([*(r + draw.normal(*r.shape, scale=0.01) for _ in range(graphs)), np.zeros((1, 3), FLOAT)]),
        "species": draw.rng.integers(4, size=atoms).astype(np.int32),
        "graph": (np.arange(atoms) // len(r)).astype(np.int32),
        "to": join(i),
        "from": join(j),
        "shift": np.concatenate([*[shifts] * graphs, np.zeros((spare, 3), FLOAT)]),
        "targets": (draw.normal(graphs), draw.normal(atoms - 1, 3), draw.normal(graphs, 3, 3)),
    }

    def energies(E, params, batch, r, strain):
        xp, silu, eye = E.numpy, nn(E).silu, np.eye(3, dtype=FLOAT)
        table, blocks, head = params
        to, source = batch["to"], batch["from"]
        real = (to < atoms - 1)[:, None]
        edge = r[to] - r[source] + batch["shift"]
        edge = edge + xp.einsum("ea,eab->eb", edge, strain[batch["graph"][to]])
        length = xp.sqrt(xp.where(real, xp.sum(edge**2, axis=-1, keepdims=True), 1.0))
        y1 = edge / length
        y2 = y1[:, :, None] * y1[:, None] - eye / 3
        envelope = xp.where(real & (length < cutoff), (1 + xp.cos(np.pi * length / cutoff)) / 2, 0.0)
        basis = xp.sin(length * np.arange(1, radial + 1, dtype=FLOAT) * np.pi / cutoff) / length
        gather = lambda messages: segment_sum(E, messages, to, atoms)
        s = table[batch["species"]]
        v, t = xp.zeros((atoms, 3, width), r.dtype), xp.zeros((atoms, 3, 3, width), r.dtype)
        for hidden, paths, ws, wv, wt in blocks:
            w = ((silu(basis @ hidden) @ paths) * envelope).reshape(len(to), 8, width)
            sj, vj, tj = s[source], v[source], t[source]
            ms = w[:, 0] * sj + w[:, 1] * xp.einsum("ea,eac->ec", y1, vj) + w[:, 2] * xp.einsum("eab,eabc->ec", y2, tj)
            mv = (w[:, 3] * sj)[:, None] * y1[..., None] + w[:, 4, None] * vj
            mv = mv + w[:, 5, None] * xp.einsum("eb,eabc->eac", y1, tj)
            mt = (w[:, 6] * sj)[:, None, None] * y2[..., None] + w[:, 7, None, None] * tj
            update = gather(ms) @ ws
            gates = nn(E).sigmoid(update[:, width:])
            v = v + (gather(mv) @ wv) * gates[:, None, :width]
            t = t + (gather(mt) @ wt) * gates[:, None, None, width:]
            s = s + silu(update[:, :width]) + xp.sum(v**2, axis=1) + xp.sum(t**2, axis=(1, 2))
        return segment_sum(E, silu(s) @ head, batch["graph"], graphs + 1)[:graphs]

    def step(E):
        xp = E.numpy

        def loss(params, batch):
            def total(r, strain):
                each = energies(E, params, batch, r, strain)
                return xp.sum(each), each

            strain = xp.zeros((graphs + 1, 3, 3), batch["r"].dtype)
            (slopes, virials), each = E.grad(total, argnums=(0, 1), has_aux=True)(batch["r"], strain)
            predicted = each / len(r), -slopes[:-1], virials[:-1] / box**3
            return sum(xp.mean((p - target) ** 2) for p, target in zip(predicted, batch["targets"]))

        return E.value_and_grad(loss)

    shapes = (radial, 32), (32, 8 * width), (width, 3 * width), (width, width), (width, width)
    blocks = [tuple(draw.matrix(*shape) for shape in shapes) for _ in range(depth)]
    return Workload(step, ((draw.normal(4, width), blocks, draw.matrix(width, 1)[:, 0]), batch))


# Sparse derivatives: one step gives the entries that can be nonzero, ready for a sparse solver.


def colouring(rows, columns):
    """A colour for each column, such that no row has two entries of one colour."""
    from scipy.sparse import csr_array

    pattern = csr_array((np.ones(len(rows)), (rows, columns)))
    clashes = (pattern.T @ pattern).tocsr()
    colours = np.full(pattern.shape[1], -1)
    for column in range(len(colours)):
        taken = set(colours[clashes.indices[clashes.indptr[column] : clashes.indptr[column + 1]]])
        colours[column] = next(colour for colour in itertools.count() if colour not in taken)
    return colours


def sparse_hessian(cells=5):
    """The 3 × 3 force-constant blocks of a Morse crystal of 4 · cells³ atoms, with a fixed neighbour list."""
    r, box = fcc(cells)
    i, j, shifts = neighbours(r, box, 1.2)
    rows, columns = (np.concatenate([ids, np.arange(len(r))]) for ids in (i, j))

    def bond(xp, edge):
        return (1 - xp.exp(-2 * (xp.sqrt(xp.sum(edge**2, axis=-1)) - 1))) ** 2 / 2

    def energy(xp, r):
        return xp.sum(bond(xp, r[i] - r[j] + shifts))

    colours = colouring(rows, columns)
    seeds = np.einsum("cn,ab->canb", np.eye(colours.max() + 1)[:, colours], np.eye(3)).astype(FLOAT)

    def coloured(r):
        along = jax.linearize(jax.grad(partial(energy, jnp)), r)[1]
        return jax.vmap(jax.vmap(along))(seeds)[colours[columns], :, rows, :].swapaxes(1, 2)

    def by_edge(r):
        blocks = 2 * jax.vmap(jax.hessian(partial(bond, jnp)))(r[i] - r[j] + shifts)
        return jnp.concatenate([-blocks, jax.ops.segment_sum(blocks, i, len(r))])

    return Workload(
        lambda E: lambda r: E.hessian(partial(energy, E.numpy))(r)[rows, :, columns, :],
        (r,),
        {"colouring": coloured, "edge by edge": by_edge},
    )


def sparse_jacobian(side=100):
    """The five diagonals of Newton's matrix for nonlinear diffusion with a Bratu source, on side² unknowns."""

    def residual(xp, u):
        u = xp.pad(u.reshape(side, side), 1)
        centre, around = u[1:-1, 1:-1], (u[2:, 1:-1], u[:-2, 1:-1], u[1:-1, 2:], u[1:-1, :-2])
        flux = sum((1 + ((centre + other) / 2) ** 2) * (other - centre) for other in around)
        return (flux + 6 / side**2 * xp.exp(centre)).reshape(-1)

    at = np.arange(side**2).reshape(side, side)
    pairs = [(at, at), (at[1:], at[:-1]), (at[:-1], at[1:]), (at[:, 1:], at[:, :-1]), (at[:, :-1], at[:, 1:])]
    rows, columns = (np.concatenate([pair[k].ravel() for pair in pairs]) for k in (0, 1))
    colours = ((at // side + 2 * (at % side)) % 5).ravel()

    def coloured(u):
        along = jax.linearize(partial(residual, jnp), u)[1]
        return jax.vmap(along)(np.eye(5, dtype=FLOAT)[:, colours])[colours[columns], rows]

    return Workload(
        lambda E: lambda u: E.jacfwd(partial(residual, E.numpy))(u)[rows, columns],
        (Draw().normal(side**2, scale=0.3),),
        {"colouring": coloured},
        nests_elsewhere=side <= 128,
    )


# Generative models.


def flow(dim=16, points=1024, width=64, steps=8):
    """Maximum likelihood for a continuous normalising flow: exact divergence, the midpoint rule in a scan."""

    def velocity(xp, params, t, x):
        first, rate, second, last = params
        return affine(last, xp.tanh(affine(second, xp.tanh(affine(first, x) + t * rate))))

    def step(E, divergence):
        xp = E.numpy

        def surprise(params, x):
            def advance(state, t):
                x, change = state
                middle, later = x + velocity(xp, params, t, x) / (2 * steps), t + 0.5 / steps
                x = x + velocity(xp, params, later, middle) / steps
                return (x, change + divergence(params, later, middle) / steps), None

            (z, change), _ = scan(E, advance, (x, xp.zeros((), x.dtype)), np.arange(steps, dtype=FLOAT) / steps)
            return xp.sum(z**2) / 2 - change

        return E.value_and_grad(lambda params, xs: xp.mean(E.vmap(partial(surprise, params))(xs)))

    def obvious(E, params, t, x):
        return E.numpy.trace(E.jacfwd(partial(velocity, E.numpy, params, t))(x))

    def closed_form(params, t, x):
        first, rate, second, last = params
        a = jnp.tanh(affine(first, x) + t * rate)
        b = jnp.tanh(affine(second, a))
        return (1 - a**2) @ (second[0] * (last[0] @ first[0]).T) @ (1 - b**2)

    draw = Draw()
    params = draw.dense(dim, width), draw.normal(width), draw.dense(width, width), draw.dense(width, dim)
    return Workload(
        lambda E: step(E, partial(obvious, E)),
        (params, draw.normal(points, dim)),
        {"closed form": step(jax, closed_form)},
    )


def r1_penalty(images=32, side=32, width=32):
    """A convolutional discriminator's loss on real images, with the R1 penalty."""

    def logits(E, params, x):
        kernels, head = params
        for (kernel, bias), stride in zip(kernels, (1, 2, 2, 2)):
            x = nn(E).leaky_relu(conv(E, x, kernel, stride) + bias, 0.2)
        return x.reshape(len(x), -1) @ head

    def step(E):
        xp = E.numpy

        def loss(params, xs):
            slopes = E.grad(lambda xs: xp.sum(logits(E, params, xs)))(xs)
            return xp.mean(nn(E).softplus(-logits(E, params, xs)) + 5 * xp.sum(slopes**2, axis=(1, 2, 3)))

        return E.value_and_grad(loss)

    draw, widths = Draw(), (3, width, width, 2 * width, 2 * width)
    kernels = [
        (draw.matrix(9 * m, n).reshape(3, 3, m, n), draw.normal(n, scale=0.1)) for m, n in itertools.pairwise(widths)
    ]
    head = draw.matrix((side // 8) ** 2 * widths[-1], 1)[:, 0]
    return Workload(step, ((kernels, head), draw.normal(images, side, side, 3)))


WORKLOADS = {
    "ferminet": ferminet,
    "lapnet": partial(transformer, True),
    "equivariant": equivariant,
    "sparse_hessian": sparse_hessian,
    "sparse_jacobian": sparse_jacobian,
    "flow": flow,
    "r1_penalty": r1_penalty,
}
