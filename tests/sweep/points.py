"""The arrays at which functions are compared. The first letter of an argument's name gives its shape."""

import numpy as np

SHAPES = {
    **dict.fromkeys("tu", ()),
    **dict.fromkeys("vw", (3,)),
    **dict.fromkeys("xyz", (4,)),
    # `a` is well conditioned, and `s` Hermitian and positive definite too.
    **dict.fromkeys("mas", (3, 3)),
    "r": (4, 3),
    "e": (2, 3, 4),
}

# From numbers between 0 and 1. No function is defined on all of these.
DOMAINS = {
    "small": lambda u: 0.1 + 0.8 * u,
    "signed": lambda u: 4 * u - 2,
    "large": lambda u: 1.2 + 2 * u,
    "kinks and ties": lambda u: np.floor(3 * u) - 1,
}
SMOOTH = list(DOMAINS)[:-1]


def point(names, domain, is_complex=False):
    rng = np.random.default_rng(0)

    def array(name):
        x = DOMAINS[domain](rng.uniform(size=SHAPES[name[0]]))
        x = x * (1 + 0.5j * rng.uniform(-1, 1, x.shape)) if is_complex else x
        x = x @ x.conj().T if name[0] == "s" else x
        return np.asarray(x + np.diag([3.0, 4.5, 7.0]) if name[0] in "as" else x)

    return tuple(map(array, names))


def direction(names, is_complex=False):
    rng = np.random.default_rng(1)
    draw = lambda shape: rng.normal(size=shape) + 1j * rng.normal(size=shape) if is_complex else rng.normal(size=shape)
    return tuple(np.asarray(draw(SHAPES[name[0]])) for name in names)
