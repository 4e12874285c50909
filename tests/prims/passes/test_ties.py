import pytest

import autodiff.numpy as xp
from prims.passes.rows import find_rows
from prims.passes.ties import store_ties
from tests.support.printed import staged


@pytest.mark.parametrize(
    ("function", "stored"),
    [
        (lambda y: y == xp.max(y, 0), [("eq", "sin")]),
        (lambda y: xp.sqrt(y - xp.min(y, 0)), [("sub", "sin")]),
        (lambda y: y - xp.sum(y, 0), []),
        (lambda y: y * xp.max(y, 0), []),
    ],
)
def test_rows_are_stored_where_they_meet_a_copy_of_themselves(function, stored):
    program = staged(lambda x: function(xp.sin(x)), (64, 4), stage="primitive")
    rows = find_rows(program, program.nodes[0], 0)
    store_ties(program, rows)
    assert [(reader.op.name, x.op.name) for reader, x in rows.stored] == stored
