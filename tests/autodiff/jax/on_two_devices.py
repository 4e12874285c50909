"""Run by test_jit.py, in a process of its own: `autodiff.jax` on two devices gives what JAX gives."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import autodiff.jax as aj

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
warnings.simplefilter("error", aj.NotPlannedWarning)

rng = np.random.default_rng(0)
weights, points = rng.normal(size=(2, 3)), rng.normal(size=(8, 2))
shared, by_rows = PartitionSpec(), PartitionSpec("rows")


def slopes(E, weights, xs):
    return jax.vmap(E.grad(lambda x: jnp.tanh(x @ weights).sum()))(xs)


def loss(E, weights, xs):
    return jnp.sum(slopes(E, weights, xs) ** 2)


def placed(E, mesh):
    on = partial(NamedSharding, mesh)
    step = E.jit(E.grad(partial(loss, E), (0, 1)), in_shardings=(on(shared), on(by_rows)), out_shardings=on(shared))
    return step(weights, points)


def constrained(E, mesh):
    pin = lambda y: jax.lax.with_sharding_constraint(y, NamedSharding(mesh, by_rows))
    return E.jit(lambda xs: pin(slopes(E, weights, xs)))(points)


def by_shards(E, mesh):
    step = E.grad(partial(loss, E), (0, 1))
    return E.jit(jax.shard_map(step, mesh=mesh, in_specs=(shared, by_rows), out_specs=(shared, by_rows)))(
        weights, points
    )


def around_shards(E, mesh):
    rows = jax.shard_map(partial(slopes, E), mesh=mesh, in_specs=(shared, by_rows), out_specs=by_rows)
    return jax.jit(jax.grad(lambda weights: jnp.sum(rows(weights, points) ** 2)))(weights)


def typed(E, mesh):
    with jax.set_mesh(mesh):
        return E.jit(E.grad(partial(loss, E), (0, 1)))(jax.device_put(weights, shared), jax.device_put(points, by_rows))


automatic, explicit = (jax.make_mesh((2,), ("rows",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit))
for run, mesh in [*[(run, automatic) for run in (placed, constrained, by_shards, around_shards)], (typed, explicit)]:
    for got, expected in zip(*[jax.tree.leaves(run(E, mesh)) for E in (aj, jax)], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-10, err_msg=run.__name__)
        assert got.sharding.is_equivalent_to(expected.sharding, got.ndim), run.__name__
print("agrees")
