import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.passes.tile_choice import choose_tiles
from prims.target import Target
from tests.support.printed import staged


@pytest.mark.parametrize(
    ("budget", "devices", "expected"),
    [(2**20, 1, None), (4096, 1, (16, 1)), (3500, 1, (16, 1)), (4096, 4, (4, 4))],
    ids=["it fits", "an eighth", "a size that divides", "rows from each device"],
)
def test_the_size_follows_the_budget(budget, devices, expected):
    # Two values of 128 bytes for each row are alive at once.
    program = staged(lambda x: xp.sum(xp.cos(xp.sin(x))), (128, 16), stage="primitive")
    with ad.options(memory_budget=budget):
        tiles = choose_tiles(program, Target("cpu", devices))
    assert (tiles and (tiles.size, tiles.shards)) == expected
