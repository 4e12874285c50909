import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.cost import Work, peak_bytes, work
from tests.support.printed import staged


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, w: x @ w, Work(2 * 5 * 3 * 4, 5 * 4)),
        (lambda x, w: xp.sin(x), Work(0, 8 * 15)),
        (lambda x, w: xp.sum(x), Work(0, 8 * 15)),
        (lambda x, w: xp.broadcast_to(x.reshape(15), (9, 15)), Work(0, 0)),
        (lambda x, w: xp.sin(xp.ones(3)), Work(0, 0)),
        (lambda x, w: ad.scan(lambda c, _: (xp.sin(c), None), x, length=7)[0], Work(0, 7 * 8 * 15)),
    ],
    ids=["product", "pointwise", "reduction", "views", "constants", "loop"],
)
@pytest.mark.parametrize("stage", ["planned", "primitive"])
def test_work(function, expected, stage):
    assert work(staged(function, (5, 3), (3, 4), stage=stage).nodes) == expected


def test_a_value_takes_memory_until_its_last_reader():
    chain = lambda x: xp.sin(xp.cos(xp.exp(x)))
    kept = lambda x: xp.exp(x) + chain(x)
    assert [peak_bytes(staged(f, (10,), stage="primitive").nodes) for f in (chain, kept)] == [2 * 80, 3 * 80]
