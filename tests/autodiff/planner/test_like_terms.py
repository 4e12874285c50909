"""Code that is written entry by entry: its program stops growing, and its derivatives stay the same."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.like_terms.nests import merge_like_terms
from tests.support.comparing import assert_same, interpreted


def fit(m, count):
    times = np.linspace(0, 1, count).tolist()
    return lambda p, _: sum((p[0] * m.exp(-p[1] * t) + m.sin(p[2] * t) - t * t) ** 2 for t in times)


def fit_to_data(m, count):
    return lambda p, ts: sum((p[0] * m.exp(-p[1] * ts[i] ** 2) - 2 * m.sin(ts[i])) ** 2 for i in range(count))


def rosenbrock(m, count):
    return lambda p, _: sum(100 * (p[i + 1] - p[i] ** 2) ** 2 + (1 - p[i]) ** 2 for i in range(count - 1))


def springs(m, count):
    pairs = np.random.default_rng(0).permutation(list(zip(*np.triu_indices(count // 3, 1))))[:count].tolist()

    def energy(p, _):
        x = p.reshape(-1, 3)
        return sum(1 / m.linalg.norm(x[i] - x[j]) for i, j in pairs)

    return energy


def reactions(m, count, in_place=False):
    rng = random.Random(0)
    species = range(count // 3)
    table = [(rng.sample(species, rng.randint(1, 2)), rng.choice(species)) for _ in range(count)]

    def rates(y, ks):
        change = m.zeros(len(species)) if in_place else [m.zeros(())] * len(species)
        for at, (used, made) in enumerate(table):
            rate = ks[at]
            for i in used:
                rate = rate * y[i]
            for i, gained in [(made, True), *[(i, False) for i in used]]:
                if in_place:
                    change = change.at[i].add(rate if gained else -rate)
                else:
                    change[i] = change[i] + rate if gained else change[i] - rate
        return change if in_place else m.stack(change)

    return rates


def reactions_in_place(m, count):
    return reactions(m, count, in_place=True)


def lorenz_in_a_loop(m, count):
    def step(y, _):
        new = y
        for i in range(count):
            new = new.at[i].set(y[i] + 0.1 * ((y[(i + 1) % count] - y[i - 2]) * y[i - 1] + 8))
        return new, None

    return lambda y, _: (ad.scan if m is xp else jax.lax.scan)(step, y, None, length=2)[0].sum()


def mapped(m, count):
    vmap = ad.vmap if m is xp else jax.vmap
    return lambda p, ts: vmap(lambda t: sum(m.sin(p[i] * t + ts[i]) for i in range(count)))(ts[:3])


MODELS = [fit, fit_to_data, rosenbrock, springs, reactions, reactions_in_place, lorenz_in_a_loop, mapped]


def arguments(count):
    return np.random.default_rng(1).uniform(0.5, 1.5, (2, count))


def is_merged(f, *args):
    traced = ad.make_program(f, "traced")(*args)._ir
    return merge_like_terms(traced) is not traced


def equations(f, *args):
    return sum(len(node.inputs) for node in ad.make_program(f, "planned")(*args)._ir.walk())


@pytest.mark.parametrize(("model", "imported"), [*[(model, False) for model in MODELS], (reactions_in_place, True)])
def test_the_program_stops_growing(model, imported):
    def size(count):
        return equations(
            ad.hessian(ad.from_jax(model(jnp, count)) if imported else model(xp, count)), *arguments(count)
        )

    assert size(96) < 1.5 * size(36)


@pytest.mark.parametrize("model", MODELS)
def test_derivatives_are_those_of_the_code_as_written(model, sweeping):
    f, args = model(xp, 18), arguments(18)
    for derivative in [ad.hessian(f), ad.jacrev(f, (0, 1))] if sweeping else [ad.jacfwd(f)]:
        assert is_merged(derivative, *args)
        assert_same(interpreted(derivative, *args), interpreted(derivative, *args, planner=False))


def test_a_compiled_hessian_is_that_of_jax():
    args, whole = arguments(12), lambda p, ts: jnp.sum((p[0] * jnp.exp(-p[1] * ts**2) - 2 * jnp.sin(ts)) ** 2)
    assert_same(ad.jit(ad.hessian(fit_to_data(xp, 12)))(*args), jax.jit(jax.hessian(whole))(*args))


def test_a_zero_or_an_infinite_constant_keeps_its_derivative():
    roots = ad.jacfwd(lambda p: sum(xp.sqrt(xp.maximum(p - 5, t)) for t in np.arange(20.0).tolist()))
    assert is_merged(roots, np.array(4.0)) and interpreted(roots, np.array(4.0)) == 0
    decays = ad.grad(lambda p: sum(xp.exp(-p * t) for t in [*np.arange(1.0, 20).tolist(), np.inf]))
    assert_same(interpreted(decays, np.array(1.0)), -np.sum(np.arange(1, 20) * np.exp(-np.arange(1, 20))))


@pytest.mark.parametrize("way", ["where", "aux", "stop_gradient", "overwritten"])
def test_a_term_that_is_not_differentiated_may_be_nan(way):
    data = np.array([*np.arange(1.0, 11), *[np.nan] * 10])

    def loss(p, data):
        terms = [xp.sin(p * data[i]) for i in range(20)]
        if way == "where":
            return sum(xp.where(xp.isnan(data[i]), 0, term) for i, term in enumerate(terms)), p
        if way == "overwritten":
            all_terms = xp.sin(p * data)
            for i in range(10, 20):
                all_terms = all_terms.at[i].set(0 * p * i)
            return all_terms.sum(), p
        rest = sum(terms[10:])
        return (sum(terms[:10]), rest) if way == "aux" else (sum(terms[:10]) + ad.stop_gradient(rest), p)

    slope = lambda p, data: ad.grad(loss, has_aux=True)(p, data)[0]
    assert is_merged(slope, np.array(0.5), data)
    assert_same(interpreted(slope, np.array(0.5), data), np.sum(data[:10] * np.cos(0.5 * data[:10])))


def test_differences_cancel_before_they_are_added():
    f = ad.value_and_grad(lambda p, a, b: sum(p * a[i] - p * b[i] for i in range(16)))
    large = 2.0 ** np.arange(64, 0, -4)
    args = np.array(1.0), large + (large < 2**40), large
    assert is_merged(f, *args) and interpreted(f, *args)[0] == 9


def test_overlapping_writes_and_reads_keep_their_order():
    def fill(x):
        rng, out = random.Random(3), xp.ones((12, 2))
        for step in range(40):
            i, j = rng.randrange(12), rng.randrange(2)
            out = out.at[i].add(x[j] * out[i - 1, j]) if step % 13 == 12 else out.at[i, j].set(x[i] * out[i - 2, j])
        return out

    slopes, x = lambda x: ad.jvp(fill, (x,), (xp.cos(x),)), arguments(12)[0]
    assert is_merged(slopes, x)
    assert_same(interpreted(slopes, x), interpreted(slopes, x, planner=False))


def test_entries_of_a_derivative_are_left_to_demand():
    def laplacian(w, x):
        hessian = ad.hessian(lambda x: xp.sum(xp.tanh(x @ w)))(x)
        return sum(hessian[i, i] for i in range(16))

    assert not is_merged(laplacian, np.ones((16, 5)), np.ones(16))


def test_a_few_terms_stay_as_written():
    assert not is_merged(ad.hessian(fit(xp, 6)), *arguments(6))


def test_many_rows_are_merged_only_without_gathers():
    rows, (_, ks) = np.ones((2048, 18)), arguments(18)
    mapped_slopes = lambda model: ad.vmap(ad.jacfwd(model(xp, 18)), (0, None))
    assert is_merged(mapped_slopes(rosenbrock), rows, ks) and is_merged(mapped_slopes(reactions), rows[:64], ks)
    assert not is_merged(mapped_slopes(reactions), rows, ks)


def random_terms(seed):
    """Families of like terms over shared entries, constants and earlier terms, in sums and stacks."""
    rng = random.Random(seed)
    unary = [xp.sin, xp.tanh, xp.negative, xp.square, xp.abs, ad.stop_gradient, lambda x: xp.sqrt(1 + x * x)]
    binary = [xp.add, xp.subtract, xp.multiply, xp.maximum, lambda x, y: xp.where(x > y, x, 2 * y)]

    def formula(depth):
        if not depth:
            return rng.choice(
                [
                    lambda p, q, pool: p[rng.randrange(len(p))],
                    lambda p, q, pool: q.reshape(2, -1)[rng.randrange(2), ::-1][rng.randrange(5)],
                    lambda p, q, pool: xp.asarray(rng.choice([0.0, 1.0, rng.random(), rng.random()])),
                    lambda p, q, pool: p[(at := rng.randrange(8)) : at + 3] @ q[:3],
                    lambda p, q, pool: rng.choice(pool),
                ]
            )
        op, parts = rng.choice([(rng.choice(unary), 1), *[(rng.choice(binary), 2)] * 2])
        operands = [formula(rng.randrange(depth)) for _ in range(parts)]
        return lambda *args: op(*[operand(*args) for operand in operands])

    def f(p, q):
        rng.seed(seed)
        pool = [p[0]]
        for _ in range(3):
            term = formula(3)
            pool += [term(p, q, pool) for _ in range(rng.randint(4, 16))]
            pool += [sum(rng.choices(pool, k=rng.randint(2, 12))) - rng.choice(pool) for _ in range(rng.randint(1, 9))]
        return xp.stack(pool[-10:]), pool[len(pool) // 2]

    return f


def test_random_families_of_terms(some):
    for seed in some(range(20)):
        f, args = random_terms(seed), arguments(10)
        for derivative in (ad.jacfwd(f, (0, 1)), ad.hessian(lambda p, q, f=f: xp.sum(f(p, q)[0] ** 2))):
            assert_same(interpreted(derivative, *args), interpreted(derivative, *args, planner=False), 1e-9)
