import numpy as np

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same


def test_a_block_may_read_an_empty_constant():
    x = np.linspace(0, 1, 96).reshape(32, 3)
    f = lambda x: xp.sum(xp.sin(xp.cos(x) * xp.concatenate([xp.exp(x), xp.exp(x)[:, :0] @ xp.zeros((0, 0))], 1)))
    with ad.options(simplify=False, memory_budget=64):
        program = ad.make_program(f)(x)
    assert "scan" in str(program)
    assert_same(program.interpret(x), np.sum(np.sin(np.cos(x) * np.exp(x))))
