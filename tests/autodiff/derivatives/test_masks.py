"""What `where` discards reaches no derivative, whatever lies between. The oracle is JAX on harmless data."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted

rng = np.random.default_rng(0)
KEPT = np.array([True, False, True, True, False])
DATA, W = rng.normal(size=(5, 3)), rng.normal(size=(3, 3)) / 2
PADDED = np.where(KEPT[:, None], DATA, np.array([0, np.nan, 0, 0, np.inf])[:, None] * [1, -1, 1])


def by_rows(E, y):
    return E.numpy.sum(E.numpy.where(KEPT[:, None], y, 0) ** 2)


def lax_of(E):
    return ad if E is ad else jax.lax


def layers(E, w, x):
    return by_rows(E, E.numpy.tanh(E.numpy.tanh(x @ w) @ w))


def relu_layers(E, w, x):
    return by_rows(E, E.numpy.maximum(E.numpy.sin(x @ w), 0) @ w)


def missing_targets(E, w, x):
    known = KEPT[:, None] & (np.arange(15).reshape(5, 3) % 4 > 0)
    return E.numpy.sum(E.numpy.where(known, E.numpy.tanh(x @ w) @ w - 1, 0) ** 2)


def attention(E, w, x):
    scores = E.numpy.where(KEPT[:, None] & KEPT, (x @ w) @ E.numpy.sin(x @ w).T, 0)
    return E.numpy.sum(E.numpy.cos(scores))


def mapped_rows(E, w, x):
    row = lambda x, kept: E.numpy.where(kept, E.grad(lambda x: E.numpy.sum(E.numpy.tanh(x @ w)))(x), 0)
    return E.numpy.sum(E.vmap(row)(x, KEPT) ** 2)


def rows_through_a_scan(E, w, x):
    return by_rows(E, lax_of(E).scan(lambda h, _: (E.numpy.tanh(h @ w), None), E.numpy.sin(x @ w), None, length=2)[0])


def steps_of_a_scan(E, w, x):
    return by_rows(E, lax_of(E).scan(lambda h, x: (h * w[0], E.numpy.sin(x @ w * h)), w[1], x)[1])


def steps_skipped_in_a_scan(E, w, x):
    step = lambda h, row: (E.numpy.where(row[1], E.numpy.tanh((h + row[0]) @ w), h), None)
    return E.numpy.sum(lax_of(E).scan(step, w[0], (x, KEPT))[0] ** 2)


def end_of_a_recurrence(E, w, x):
    order = np.argsort(~KEPT, kind="stable")
    _, states = lax_of(E).scan(lambda h, x: (E.numpy.tanh((h + x) @ w),) * 2, w[0], x[order])
    return E.numpy.sum(E.numpy.where(KEPT[order, None], states, 0) ** 2)


def batch_of_solves(E, w, x):
    matrices = 4 * np.eye(3) + x[:, :, None] * w
    return by_rows(E, E.numpy.linalg.solve(matrices, (x @ w)[..., None])[..., 0])


def fourier_layers(E, w, x):
    fft = E.numpy.fft
    return by_rows(E, fft.ifft(fft.fft(fft.irfft(fft.rfft(E.numpy.sin(x @ w)) ** 2, 3)) ** 2).real)


def end_of_a_convolution(E, w, x):
    signal = x[np.argsort(~KEPT, kind="stable"), 0] * w[0, 0]
    return E.numpy.sum(E.numpy.where(np.arange(4) < 2, E.numpy.convolve(signal, w[1, :2], "valid"), 0) ** 2)


def checkpointed(E, w, x):
    return by_rows(E, E.checkpoint(lambda h: E.numpy.tanh(h @ w))(E.numpy.sin(x @ w)))


def backward_rule(E, w, x):
    layer = E.custom_vjp(lambda x, w: E.numpy.sin(x @ w))
    slope = lambda x, w, g: g * E.numpy.cos(x @ w)
    layer.defvjp(lambda x, w: (layer(x, w), (x, w)), lambda r, g: (slope(*r, g) @ r[1].T, r[0].T @ slope(*r, g)))
    return by_rows(E, layer(x @ w, w))


def mapped_forward_rule(E, w, x):
    f = E.custom_jvp(lambda x: E.numpy.sin(x))
    f.defjvp(lambda x, t: (f(*x), E.numpy.cos(*x) * t[0]))
    return by_rows(E, E.vmap(f)(x @ w))


PROGRAMS = [
    layers,
    relu_layers,
    missing_targets,
    attention,
    mapped_rows,
    rows_through_a_scan,
    steps_of_a_scan,
    steps_skipped_in_a_scan,
    end_of_a_recurrence,
    batch_of_solves,
    fourier_layers,
    end_of_a_convolution,
    checkpointed,
    backward_rule,
    mapped_forward_rule,
]


def two_orders(E, f):
    penalty = lambda w, x: E.numpy.sum(E.grad(f)(w, x) ** 2)
    return lambda w, x: (E.grad(f)(w, x), E.grad(penalty)(w, x))


@cache
def on_harmless_data(program):
    return jax.jit(two_orders(jax, lambda w, x: program(jax, w, x)))(W, DATA)


@pytest.mark.parametrize("program", PROGRAMS)
def test_padding_reaches_no_derivative(program):
    for planner in (True, False):
        with ad.options(planner=planner):
            staged = ad.make_program(two_orders(ad, lambda w, x: program(ad, w, x)))(W, PADDED)
        assert_same(staged.interpret(W, PADDED), on_harmless_data(program))


@pytest.mark.parametrize("program", [layers, rows_through_a_scan, checkpointed, backward_rule])
def test_masks_hold_when_jax_differentiates_us(program):
    ours = jax.jit(two_orders(jax, ad.jit(lambda w, x: program(ad, w, x))))
    assert_same(ours(W, PADDED), on_harmless_data(program))


def test_masks_hold_under_jax_vmap_and_through_an_import():
    root = ad.jit(lambda a, x: xp.where(x > 0, xp.sqrt(a * x), 0.0))
    total = lambda a: jnp.sum(jax.vmap(root, (None, 0))(a, np.array([-1.0, 4.0])))
    assert jax.grad(total)(1.0) == 1
    assert ad.grad(ad.from_jax(jax.grad(total)))(1.0) == jax.hessian(total)(1.0) == -0.5


def test_a_padding_edge_of_length_zero_before_a_layer():
    def loss(E, i, j, w, r):
        def energy(r):
            length = E.numpy.linalg.norm(r[i] - r[j], axis=-1, keepdims=True)
            messages = E.numpy.tanh(E.numpy.exp(-((length - np.arange(3)) ** 2)) @ w)
            return E.numpy.sum(E.numpy.where((i != j)[:, None], messages, 0))

        return E.numpy.sum(E.grad(energy)(r) ** 2)

    i, j = np.array([0, 1, 3]), np.array([1, 2, 3])
    expected = jax.jit(jax.grad(partial(loss, jax, i[:2], j[:2])))(W, DATA)
    assert_same(ad.grad(loss, 3)(ad, i, j, W, DATA), expected)


def test_padded_columns_under_a_mask_that_varies_with_the_rows():
    queries, dropped = rng.normal(size=(9, 3)), rng.random((9, 5)) < 0.2

    def loss(E, kept, queries, keys):
        return E.numpy.sum(E.numpy.where(kept & ~dropped, E.numpy.sin(queries @ keys.T), 0))

    ours = lambda kept: interpreted(two_orders(ad, lambda q, k: loss(ad, kept, q, k)), queries, PADDED)
    assert_same(ours(KEPT), jax.jit(two_orders(jax, partial(loss, jax, KEPT)))(queries, DATA))
    linear = ad.grad(lambda q: xp.sum(xp.where(~dropped & (np.arange(5) < 4), q @ PADDED.T, 0)))(queries)
    assert np.array_equal(np.isnan(linear).all(axis=1), ~dropped[:, 1])


def test_missing_data_that_is_kept_still_shows():
    loss = lambda w: xp.sum(xp.where(np.arange(5)[:, None] < 2, xp.tanh(PADDED @ w), 0))
    assert np.isnan(ad.grad(loss)(W)).all()


@pytest.mark.parametrize("activation", [xp.relu, xp.leaky_relu, xp.softmax, lambda x: xp.maximum(x, 0), xp.tanh])
def test_activations_send_no_mask_through_a_product(activation):
    def loss(w, x):
        return xp.sum(activation(activation(x @ w) @ w) ** 2)

    program = ad.make_program(ad.grad(loss), "primitive")(W, DATA)._ir
    assert not any(node.op.name == "reduce_max" and node.dtype == bool for node in program.nodes)
    assert activation is not xp.tanh or "select" not in str(ad.make_program(ad.grad(loss), "planned")(W, DATA))
