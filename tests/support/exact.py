"""The smooth elementwise operators in arbitrary precision, and their derivatives along a line."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np


def _sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _softplus(x):
    return mp.log1p(mp.exp(x))


def _elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def _gelu(x, approximate=False):
    return x * (_sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)) if approximate else mp.ncdf(x))


SMOOTH = {
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log1p", "log10", "sqrt", "erf", "erfc")},
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot")},
    **{name: getattr(mp, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "digamma", "polygamma")},
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "power": mp.power,
    "float_power": mp.power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "logaddexp2": lambda x, y: mp.log(2**x + 2**y, 2),
    "xlogy": lambda x, y: x * mp.log(y) if x else x,
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "sinc": mp.sincpi,
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    **{name: getattr(mp, name) for name in ("erfinv", "gamma", "j0", "j1")},
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "exprel": lambda x: mp.hyp1f1(1, 2, x),
    "expi": mp.ei,
    "betaln": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "betainc": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True),
    "sigmoid": _sigmoid,
    "logit": lambda p: mp.log(p / (1 - p)),
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "silu": lambda x: x * _sigmoid(x),
    "hard_silu": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "gelu": _gelu,
    "mish": lambda x: x * mp.tanh(_softplus(x)),
    "elu": _elu,
    "celu": lambda x, alpha=1: alpha * _elu(x / alpha),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
}


def _logsumexp(x, b=1):
    return mp.log(sum(b * np.array([mp.exp(entry) for entry in x])))


# Stands in for `autodiff.numpy`, on mpmath numbers and 1-D object arrays of them.
exact = SimpleNamespace(
    **SMOOTH,
    logsumexp=_logsumexp,
    log_softmax=lambda x: x - _logsumexp(x),
    softmax=lambda x: np.array([mp.exp(entry) for entry in x - _logsumexp(x)]),
)


def derivatives(f, x, v, order, digits=40):
    """Derivatives 0 to `order` of t ↦ f(x + tv), for sequences x and v, by differences in high precision."""
    with mp.workdps(digits):
        line = lambda t: f(np.array([mp.mpf(start) + t * mp.mpf(step) for start, step in zip(x, v, strict=True)]))
        found = list(mp.diffs(line, 0, order))
        # The differences leave a trace of the next derivative where one is exactly zero.
        noise = max(map(abs, found[1:])) * mp.mpf(10) ** (5 - digits)
        return np.array([float(found[0])] + [float(value) if abs(value) > noise else 0.0 for value in found[1:]])
