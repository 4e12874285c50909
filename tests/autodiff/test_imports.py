"""What a user gets from each public path, whichever is imported first."""

import subprocess
import sys

PUBLIC = ["", ".numpy", ".numpy.linalg", ".jax", ".nn", ".rules", ".testing", ".testing.strategies"]
# One process serves every path: it forgets our modules in between, and keeps JAX.
SCRIPT = """
import importlib, sys

for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.split(".")[0] in ("autodiff", "prims")]:
        del sys.modules[name]
    module = importlib.import_module(path)
    assert all(hasattr(module, name) for name in getattr(module, "__all__", ())), path
    print(*sorted(vars(sys.modules["autodiff.tracing.tensor"].Tensor)))
"""
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
SPECIAL = """lt le gt ge eq ne neg pos abs invert bool int index float len iter getitem setitem copy deepcopy reduce
    array array_ufunc array_function repr format"""
NAMED = """T mT at all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot dtype flatten item max
    mean min ndim prod ravel repeat reshape round searchsorted shape size squeeze std sum swapaxes take tolist trace
    transpose var"""


def test_each_path_imports_and_gives_a_tensor_with_every_method():
    paths = [f"autodiff{path}" for path in [*PUBLIC, ".tracing.tensor"]]
    run = subprocess.run([sys.executable, "-c", SCRIPT, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    special = [side + name for name in ARITHMETIC.split() for side in ("", "r")] + SPECIAL.split()
    expected = {*NAMED.split(), *[f"__{name}__" for name in special]}
    for path, found in zip(paths, run.stdout.splitlines(), strict=True):
        assert not expected - set(found.split()), path
