"""`install` and `python -m autodiff`."""

import subprocess
import sys

import jax
import mpmath
import numpy as np
import pytest

import autodiff.jax as aj

SCRIPT = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, jax.numpy as jnp
from jax import grad
from sibling import START

f = lambda x: jnp.tanh(jnp.sin(x) * x)
for _ in range(int(sys.argv[1])):
    f = grad(f)
if __name__ == "__main__":
    assert sys.modules["__main__"].f is f and os.path.isabs(__file__)
    print(jax.jit(f)(START), jax.jit(lambda x: f(x))(START), *sys.argv[2:])
    sys.exit(3)
"""


def run(folder, *words):
    return subprocess.run([sys.executable, "-m", "autodiff", *words], capture_output=True, text=True, cwd=folder)


def test_runs_an_unchanged_script(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(SCRIPT)
    (tmp_path / "code/sibling.py").write_text("START = 0.5")
    ran = run(tmp_path, "--explain", "code/train.py", "10", "-m", "--explain", "--")
    value, _, *rest = ran.stdout.split()
    with mpmath.workdps(60):
        expected = mpmath.diff(lambda x: mpmath.tanh(mpmath.sin(x) * x), 0.5, 10)
    np.testing.assert_allclose(float(value), float(expected), rtol=1e-9)
    assert (ran.returncode, rest, ran.stderr.count("nested to order 10")) == (3, ["-m", "--explain", "--"], 1)


@pytest.mark.sweep
def test_runs_a_module_and_shows_its_error_as_python_does(tmp_path):
    (tmp_path / "broken.py").write_text(
        "import autodiff.jax, jax, sys; assert jax.grad is autodiff.jax.grad\nraise ValueError(sys.argv[1:])"
    )
    ours = run(tmp_path, "-m", "broken", "-x")
    assert ours.returncode == 1 and ours.stderr.splitlines()[1:] == [
        f'  File "{tmp_path}/broken.py", line 2, in <module>',
        "    raise ValueError(sys.argv[1:])",
        "ValueError: ['-x']",
    ]


@pytest.fixture
def installed():
    before = dict(vars(jax))
    aj.install()
    yield
    aj.uninstall()
    assert all(vars(jax)[name] is value for name, value in before.items())


def test_the_engine_keeps_jaxs_own_transforms_for_itself(installed):
    assert jax.grad is aj.grad and jax.jit is aj.jit
    second = jax.jit(jax.grad(jax.grad(lambda x: jax.scipy.special.erfinv(x))))(0.3)
    np.testing.assert_allclose(second, float(mpmath.diff(mpmath.erfinv, 0.3, 2)), rtol=1e-9)


def test_libraries_get_the_planner(installed, compilations):
    import equinox as eqx

    x = np.array([0.5, -1.0])
    layer = eqx.nn.Linear(2, "scalar", key=jax.random.key(0))
    slope = eqx.filter_jit(eqx.filter_grad(lambda layer: (jax.grad(layer)(x) ** 2).sum()))(layer)
    np.testing.assert_allclose(slope.weight, 2 * layer.weight)
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    model = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
    penalty = lambda model: (jax.grad(lambda y: model(y)[0])(x) ** 2).sum()
    np.testing.assert_allclose(nnx.jit(nnx.grad(penalty))(model)["kernel"][...], 2 * model.kernel[...], rtol=1e-6)
    assert len(compilations) == 2
