import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def test_a_tensor_stands_for_its_dtype():
    x, n = ad.variable(np.ones(2, np.float32)), ad.variable(np.ones(2, np.float32)).astype(np.int16)
    assert xp.result_type(x, n, 2.0) == (x * n * 2.0).dtype == np.float32
    assert xp.result_type(n, np.uint8) == xp.promote_types(np.int16, np.uint8) == np.int16
    assert (xp.finfo(x).eps, xp.iinfo(n).max) == (2.0**-23, 2**15 - 1)
    assert xp.can_cast(n, np.float32) and not xp.can_cast(x, np.int64)


def test_python_types_follow_the_precision_switch(float32):
    assert (xp.finfo(float).bits, xp.iinfo(int).bits, xp.result_type(1.0)) == (32, 32, np.float32)


def test_bfloat16_is_a_float():
    assert xp.finfo(xp.bfloat16).eps == 2.0**-7
    assert xp.issubdtype(xp.bfloat16, np.floating) and xp.isdtype(xp.bfloat16, "real floating")
