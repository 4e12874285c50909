"""Everything lowers for CUDA without a GPU. With one, its results are held to the CPU's."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.operators import PRIMITIVES
from tests.records import RECORDS

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "examples/benchmarks/workloads.py"))["WORKLOADS"]
# So that several processes can share the operators.
PARTS = 16
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


def beyond_operators(x):
    """Uses the primitives that no operator's record reaches."""
    doubled = ad.while_loop(lambda y: y.sum() < 9, lambda y: 2 * y, x)
    recomputed = ad.vjp(lambda x: ad.checkpoint(xp.sin)(x * ad.stop_gradient(x)), x)[1](x)
    fused = xp.var(x, -1), xp.exp(doubled - doubled.max(-1, keepdims=True)).sum(-1), x.min(0), (x * x).sum(0)
    return recomputed, fused, ad.grad(xp.linalg.det)(x @ x.T + 1)


def through_complex(x):
    z = x * (1 + 2j)
    y = sum(f(z) for f in (xp.sinh, xp.cosh, xp.asin, xp.acos, xp.atan, xp.asinh, xp.acosh, xp.atanh, xp.conj))
    return abs(y), xp.real(y), xp.imag(y), ad.grad(lambda x: xp.sum(xp.imag(xp.exp(1j * x))))(x)


def calls(records=RECORDS):
    drawn = []
    for record in records:
        settings(max_examples=3)(given(record.calls)(lambda call: drawn.append(call)))()
        for call in (drawn[-1], *record.edges[:1]):
            yield call.of_arrays(record.operator), call.arrays
    for function in (beyond_operators, through_complex):
        yield function, [np.linspace(0.1, 1, 30).reshape(10, 3)]


def test_every_primitive_lowers_for_cuda():
    lowered = set()
    for function, arrays in calls():
        for stage in ("primitive", "optimized") if function is beyond_operators else ("primitive",):
            with ad.options(fuse_reductions=True):
                program = ad.make_program(function, stage)(*arrays)
            if new := {node.op.name for node in program._ir.walk()} & PRIMITIVES.keys() - lowered:
                assert "func.func public @main" in program.stablehlo("cuda")
                lowered |= new
    # An imported JAX primitive is lowered by JAX itself, and only large programs have the others.
    missing = {name for name in PRIMITIVES.keys() - lowered if not name.startswith("jax")}
    assert missing - {"once"} == {"stored", "parallel", "row_major", "exponent", "times_power_of_two"}


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_lowers_for_cuda(name, float32):
    load = WORKLOADS[name]()
    text = ad.make_program(load.step(ad))(*load.args).stablehlo("cuda")
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "stablehlo.while" not in text, "blocks sized for a CPU's caches are no use on a GPU"


def test_the_memory_bound_holds_on_a_gpu(float32):
    load = WORKLOADS["plate"](2**21)
    assert "stablehlo.while" in ad.make_program(load.step(ad))(*load.args).stablehlo("cuda")


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)] or [[]]).astype(np.float64)


def on_both(function, args):
    return [flat(ad.jit(function)(*jax.device_put(args, jax.devices(platform)[0]))) for platform in ("gpu", "cpu")]


@pytest.mark.gpu
@pytest.mark.full_xla
@needs_gpu
@pytest.mark.parametrize("part", range(PARTS))
def test_operators_agree_with_the_cpu(part):
    for function, arrays in calls(RECORDS[part::PARTS]):
        np.testing.assert_allclose(*on_both(function, arrays), rtol=1e-9, atol=1e-11)


@pytest.mark.gpu
@pytest.mark.full_xla
@needs_gpu
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_agree_with_the_cpu(name, float32):
    load = WORKLOADS[name]()
    on_gpu, on_cpu = on_both(load.step(ad), load.args)
    assert np.linalg.norm(on_gpu - on_cpu) < 1e-4 * np.linalg.norm(on_cpu)
