import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted


@pytest.mark.parametrize("index", [np.s_[:, ::2], np.s_[:, ::-1], np.s_[1:, 1:], np.s_[::2, 1::2]], ids=str)
def test_any_slice_of_a_wide_jacobian_is_planned(index):
    x = np.linspace(0, 1, 12)
    assert_same(interpreted(lambda x: ad.jacfwd(xp.sin)(x)[index], x), np.diag(np.cos(x))[index])
