"""Run by test_sharding.py, in processes of its own: the number of devices is fixed when JAX starts."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import autodiff as ad
import autodiff.numpy as xp

jax.config.update("jax_enable_x64", True)
if len(sys.argv) > 1:
    address, process = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
else:
    jax.config.update("jax_num_cpu_devices", 2)

rng = np.random.default_rng(0)
params = [rng.normal(size=shape) for shape in [(2, 4), (4, 4), (4,)]]
# Each device has a prime number of rows, so the last block is a partial one.
points = rng.uniform(-1, 1, (2 * 131, 2))


def residuals(params, xs):
    return ad.vmap(ad.laplacian(lambda x: xp.tanh(xp.tanh(x @ params[0]) @ params[1]) @ params[2]))(xs)


step = ad.value_and_grad(lambda params, xs: xp.mean(residuals(params, xs) ** 2))
expected = ad.make_program(step, "planned")(params, points).interpret(params, points)


def check(results):
    for got, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got.addressable_data(0), wanted, rtol=1e-10)


for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("rows",), (kind,))
    by_rows = PartitionSpec("rows")
    batch = jax.make_array_from_callback(points.shape, NamedSharding(mesh, by_rows), lambda index: points[index])
    with ad.options(memory_budget=4096):
        check(ad.jit(step)(params, batch))
        for f in (step, residuals):
            text = jax.jit(f).lower(params, batch).compile().as_text()
            assert " while(" in text, "the step is not tiled"
            assert not any(name in text for name in ("all-gather", "all-to-all", "collective-permute"))
        assert ad.jit(residuals)(params, batch).sharding.is_equivalent_to(batch.sharding, 1)
        averaged = lambda params, xs: jax.lax.pmean(step(params, xs), "rows")
        check(
            jax.jit(jax.shard_map(averaged, mesh=mesh, in_specs=(PartitionSpec(), by_rows), out_specs=PartitionSpec()))(
                params, batch
            )
        )
print("agrees")
