"""Bad input gets an error at the user's line that names the cause and the remedy."""

import inspect
import traceback
from functools import reduce

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

X = np.ones((2, 3))


def escaped():
    kept = []
    ad.grad(lambda x: kept.append(x) or x)(1.0)
    return kept[0]


def differentiates_itself(x):
    return ad.grad(differentiates_itself)(x)


def intricate(x):
    """Its plain expansion explodes too, or that would stand in for a plan that is refused."""
    return xp.exp(x * xp.sin(x)) / (2 + xp.cos(x))


def along_many_directions():
    f = intricate
    for v in np.random.default_rng(0).normal(size=(20, 3)):
        f = lambda x, f=f, v=v: ad.jvp(f, (x,), (v,))[1]
    return f(X[0])


BAD = {
    "shapes": (lambda: ad.jit(lambda x: x + x.T)(X), ValueError, r"add\(f64\[2,3\], f64\[3,2\]\).*broadcast.*reshape"),
    "matmul": (lambda: ad.grad(lambda x: x @ x)(X), ValueError, r"matmul.*size 3.*size 2.*transpose"),
    "axis": (lambda: ad.jit(lambda x: x.sum(2))(X), np.exceptions.AxisError, "sum.*axis 2.*from -2 to 1"),
    "stride": (lambda: ad.jit(lambda x: x[::0])(X), ValueError, "stride is zero"),
    "traced bound": (lambda: ad.jit(lambda x, i: x[:i])(X, 1), TypeError, "dynamic_slice"),
    "non-scalar loss": (lambda: ad.grad(xp.sin)(X), TypeError, r"one scalar.*f64\[2,3\].*xp.sum"),
    "pair without has_aux": (lambda: ad.grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
    "integer argument": (
        lambda: ad.grad(lambda p: p["n"] * 1.0)({"n": 3}),
        TypeError,
        r"argument 0\['n'\].*1\.0, not 1",
    ),
    "integer output": (
        lambda: ad.grad(lambda x: xp.searchsorted(X[0], x).sum())(X),
        TypeError,
        "searchsorted.*no derivative",
    ),
    "gcd": (lambda: ad.grad(lambda x: xp.gcd(x.astype(int), 4))(2.0), TypeError, "gcd.*no derivative"),
    "escaped": (lambda: escaped() + 1, ad.EscapedTensorError, "outside the transform.*has_aux"),
    "escaped into another": (lambda: ad.grad(lambda x, y=escaped(): x * y)(1.0), ad.EscapedTensorError, "outside"),  # noqa: B008
    "if under jit": (lambda: ad.jit(lambda x: x if x > 0 else -x)(1.0), TypeError, "if tensor.*under jit.*xp.where"),
    "if under vmap": (lambda: ad.vmap(ad.grad(lambda x: x if x > 0 else -x))(X[0]), TypeError, "not known under"),
    "float": (lambda: ad.grad(lambda x: float(x) * x)(1.0), TypeError, "lose the derivative.*stop_gradient"),
    "np.asarray": (lambda: ad.grad(lambda x: np.asarray(x).sum())(X), TypeError, "lose the derivative"),
    "numpy function": (lambda: ad.grad(lambda x: np.unwrap(x))(1.0), TypeError, "has no unwrap"),
    "in place": (lambda: ad.jit(lambda x: x.__setitem__(0, 1))(X), TypeError, r"immutable.*\.at\["),
    "complex": (lambda: ad.grad(xp.sin)(1j), TypeError, "holomorphic=True"),
    "tangent": (lambda: ad.jvp(xp.sin, (X,), (X.T,)), ValueError, r"tangent.*f64\[3,2\].*f64\[2,3\]"),
    "vmap sizes": (lambda: ad.vmap(xp.add)(X, X.T), ValueError, r"args\[0\] has 2, args\[1\] has 3"),
    "string argument": (lambda: ad.jit(lambda x, name: x)(X, "a"), TypeError, "static_argnums"),
    "not a function": (lambda: ad.grad(xp.sin(1.0)), TypeError, r"grad\(f\)\(x\)"),
    "order": (lambda: differentiates_itself(1.0), ad.LimitError, "nested more than 64.*max_order"),
    "many directions": (lambda: along_many_directions(), ad.LimitError, "different directions.*ad.taylor"),
    "a whole tensor": (
        lambda: reduce(lambda f, _: ad.jacfwd(f), range(12), intricate)(np.ones(4)),
        ad.LimitError,
        "entries.*ad.derivative",
    ),
    "dense Hessian": (
        lambda: ad.hessian(lambda x: xp.sum(xp.sin(x)) ** 2)(np.ones(10**5)),
        ad.LimitError,
        "GiB.*ad.hvp",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name, monkeypatch):
    monkeypatch.delenv("AUTODIFF_FULL_TRACEBACK", raising=False)
    call, exception, pattern = BAD[name]
    with pytest.raises(exception, match=pattern) as caught:
        call()
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert last.filename == inspect.getfile(escaped)
    assert ad.grad(xp.sin)(0.0) == 1


def test_a_program_that_grows_too_large_is_refused():
    f = lambda x: xp.tanh(xp.sin(x) * x)
    for _ in range(30):
        f = ad.grad(f)
    with ad.options(planner=False, max_equations=5000), pytest.raises(ad.LimitError, match="max_equations"):
        f(1.0)


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match=r"no option 'planer'.*planner"), ad.options(planer=False):
        pass
