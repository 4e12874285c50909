import jax
import numpy as np

import autodiff as ad
import autodiff.numpy as xp

KEYS = jax.random.split(jax.random.key(0), 4)


def test_random_keys_can_be_moved_about():
    def move(lib, arrays, keys):
        shared = lib.vmap(lambda key: KEYS[0])(keys)
        joined = arrays.concatenate([arrays.stack([keys[0], keys[3]]), shared])
        return (
            keys[::-2],
            keys[np.array([3, 3])],
            keys.reshape(2, 2).T,
            joined,
            arrays.where(np.arange(4) < 2, keys, shared),
        )

    ours = lambda keys: move(ad, xp, keys)
    for found in (ad.jit(ours)(KEYS), ad.make_program(ours)(KEYS).interpret(KEYS)):
        for a, b in zip(found, move(jax, jax.numpy, KEYS), strict=True):
            np.testing.assert_array_equal(jax.random.key_data(a), jax.random.key_data(b))
