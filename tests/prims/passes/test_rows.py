import autodiff.numpy as xp
from prims.passes.regions import loop_results, tile_nodes
from prims.passes.rows import find_rows
from tests.support.printed import staged


def region_of(function):
    program = staged(function, (64, 4), stage="primitive")
    return program, find_rows(program, program.nodes[0], 0)


def names(nodes):
    return [node.op.name for node in nodes]


def test_rows_are_followed_to_the_sum_over_them():
    program, rows = region_of(lambda x: xp.exp(xp.sum(xp.cos(xp.sin(x).T))))
    assert {node.op.name: axis for node, axis in rows.axis.items()} == {"sin": 0, "transpose": 1, "cos": 1}
    assert {node.op.name: reducer for node, reducer in rows.reducer.items()} == {"reduce_sum": "sum"}
    assert list(map(names, loop_results(program, rows))) == [["reduce_sum"]]


def test_a_later_loop_computes_its_rows_again():
    program, rows = region_of(lambda x: xp.max(xp.sin(x) * xp.sum(xp.sin(x), 0)))
    bodies = [names(tile_nodes(program, rows, results)[0]) for results in loop_results(program, rows)]
    assert bodies == [["sin", "reduce_sum"], ["sin", "mul", "reduce_max"]]
