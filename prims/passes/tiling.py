"""Tiling: run what maps over rows block by block, forward and backward together, and add up the reductions.

Rows that do not fill a last block get a block of their own size, so nothing is padded.
"""

import math
from collections.abc import Sequence

from prims import build
from prims.cost import peak_bytes, stored_bytes
from prims.ir.axes import resized
from prims.ir.graph import Node, copy_equation, fold
from prims.ir.program import Program
from prims.ir.types import ArrayType, replaced, without
from prims.passes.rows import Read, Rows, find_rows, loop_results
from prims.passes.simplify import simplify
from prims.passes.target import Target
from prims.primitives import elementwise as ew, reduction, shape
from prims.primitives.control import scan

_COMBINE = {"sum": ew.add, "max": ew.maximum, "min": ew.minimum}
# Tiling must cut the scratch memory by this factor to be worth a loop.
_LEAST_GAIN = 1.5
# The budget may be passed by this factor, if that saves a loop or a partial block.
_SLACK = 1.25
# Every block reads the constants and updates the sums. Its own values must outweigh that traffic by this factor.
_LEAST_SHARE = 4
# Each loop recomputes, so a program that keeps mixing its rows is left alone.
_MOST_LOOPS = 3
# The largest values whose axes are tried, and how often the search is repeated for other batches or inner axes.
_MOST_SEEDS, _MOST_ROUNDS = 3, 4


def tile(program: Program, target: Target, rounds: int = _MOST_ROUNDS) -> Program:
    peak = peak_bytes(program.nodes)
    if not rounds or peak <= _SLACK * target.memory_budget:
        return program
    stored = sorted((node for node in program.nodes if not node.op.multiple), key=stored_bytes, reverse=True)
    seeds = list({node.shape: node for node in reversed(stored) if stored_bytes(node)}.values())
    seeds.sort(key=stored_bytes, reverse=True)
    best: tuple[int, Rows, int] | None = None
    for seed in seeds[:_MOST_SEEDS]:
        for axis in (axis for axis, size in enumerate(seed.shape) if size > 1):
            rows = find_rows(program, seed, axis)
            if (found := _appraise(program, rows, target)) and (best is None or found[0] < best[0]):
                best = found[0], rows, found[1]
        if best and best[0] * _LEAST_GAIN <= peak:
            break
    if best is None or best[0] >= peak:
        return program
    _, rows, size = best
    tiled = Program.build(
        program.input_types, lambda *inputs: _Tiler(program, rows, size, target, rounds, inputs).outputs()
    )
    # Cutting into blocks leaves transposes that move nothing, which the next round would take for large values.
    return tile(simplify(tiled), target, rounds - 1)


def _block_nodes(program: Program, rows: Rows, results: Sequence[Node]) -> tuple[list[Node], list[Read]]:
    """The nodes of one loop's body, and what they read from outside it."""
    needed, outside = set(results), dict[Read, None]()
    for node in reversed(program.nodes):
        for read, same in rows.sources(node) if node in needed else ():
            if same:
                needed.add(read.node)
            else:
                outside[read] = None
    return [node for node in program.nodes if node in needed], list(outside)


def _appraise(program: Program, rows: Rows, target: Target) -> tuple[int, int] | None:
    """The scratch memory that tiling these rows would leave, and the rows per block; `None` if it would not pay."""
    loops = loop_results(program, rows)
    if not 0 < len(loops) <= _MOST_LOOPS:
        return None
    results = {node for loop in loops for node in loop}
    blocked = peak_bytes([node for node in program.nodes if node in rows.axis])
    whole = {read.node for loop in loops for read in _block_nodes(program, rows, loop)[1] if read.axis is None}
    traffic = sum(node.type.nbytes for node in whole | (results & rows.reducer.keys()))
    wanted = max(target.memory_budget, _LEAST_SHARE * traffic) * rows.count / max(blocked, 1)
    size = _block_size(rows.count // _shards(rows, target), wanted / _shards(rows, target))
    left = peak_bytes([node for node in program.nodes if node not in rows.reads or node in results])
    scratch = left + blocked * size * _shards(rows, target) // rows.count
    return (scratch, size) if scratch * _LEAST_GAIN <= left + blocked else None


def _shards(rows: Rows, target: Target) -> int:
    """Every block takes as many rows from each device's share of the batch, so that none has to move."""
    return math.gcd(rows.count, target.devices)


def _block_size(count: int, wanted: float) -> int:
    """A size near the wanted one; one that divides the rows saves compiling a second block."""
    largest = max(1, min(count, int(wanted * _SLACK)))
    return next(
        (size for size in range(largest, largest // 2, -1) if count % size == 0), max(1, min(count, int(wanted)))
    )


class _Tiler:
    def __init__(
        self, program: Program, rows: Rows, size: int, target: Target, rounds: int, inputs: Sequence[Node]
    ) -> None:
        self.program, self.rows, self.size, self.target, self.rounds = program, rows, size, target, rounds
        self.shards = _shards(rows, target)
        self.steps, self.left_over = divmod(rows.count // self.shards, size)
        self.whole: dict[Node, Node] = dict(zip(program.inputs, inputs))

    def outputs(self) -> list[Node]:
        for results in loop_results(self.program, self.rows):
            self._loop(results)
        return fold(self.program.outputs, self.whole, copy_equation)

    def _loop(self, results: Sequence[Node]) -> None:
        rows = self.rows
        nodes, outside = _block_nodes(self.program, rows, results)
        values = dict(zip(outside, fold([read.node for read in outside], self.whole, copy_equation)))
        # Scalar constants are written into the body, where XLA can fold them.
        consts = [read for read in outside if read.axis is None and (read.node.level or read.node.size != 1)]
        cut = [(read, read.axis) for read in outside if read.axis is not None]
        shares, stacked = ([node for node in results if node in kind] for kind in (rows.reducer, rows.axis))

        def step(size: int, *inputs: Node) -> list[Node]:
            given = {
                read: fold([read.node], {}, copy_equation)[0]
                for read in outside
                if not read.node.level and read.node.size == 1
            }
            given |= zip(
                [*consts, *[read for read, _ in cut]], [*inputs[: len(consts)], *inputs[len(consts) + len(shares) :]]
            )
            block = self._block(nodes, given, size * self.shards)
            sums = [_COMBINE[rows.reducer[x]](so_far, block[x]) for x, so_far in zip(shares, inputs[len(consts) :])]
            return sums + [block[node] for node in stacked]

        fixed = [values[read] for read in consts]
        start = [build.full(x.type, reduction.identity_of(rows.reducer[x], x.dtype)) for x in shares]
        xs = [self._blocks(values[read], axis) for read, axis in cut]
        types = [*[x.type for x in fixed + start], *[ArrayType(x.shape[1:], x.dtype) for x in xs]]
        body = tile(
            Program.build(types, lambda *inputs: step(self.size, *inputs)),
            self.target._replace(devices=1),
            self.rounds - 1,
        )
        params = {"body": body, "length": self.steps, "reverse": False, "consts": len(fixed), "carries": len(start)}
        looped = list(scan.bind([*fixed, *start, *xs], params))
        last: Sequence[Node | None] = [None] * len(looped)
        if self.left_over:
            last = step(
                self.left_over, *fixed, *looped[: len(shares)], *[self._rest(values[r], axis) for r, axis in cut]
            )
        for node, main, rest in zip(shares + stacked, looped, last):
            self.whole[node] = self._joined(main, rest, rows.axis[node]) if node in rows.axis else rest or main

    def _block(self, nodes: Sequence[Node], given: dict[Read, Node], count: int) -> dict[Node, Node]:
        block: dict[Node, Node] = {}

        def operand(read: Read, same: bool) -> Node:
            node, axis = read
            if node.op is not shape.broadcast:
                return block[node] if same else given[read]
            kept = without(tuple(range(node.ndim)), node.params["axes"])
            inner = operand(Read(node.inputs[0], kept.index(axis) if axis in kept else None), same)
            return resized(node, [inner], {} if axis is None else {axis: count})[0]

        for node in nodes:
            inputs = [operand(read, same) for read, (_, same) in zip(self.rows.reads[node], self.rows.sources(node))]
            (block[node],) = resized(node, inputs, {self.rows.axis[node]: count} if node in self.rows.axis else {})
        return block

    def _by_shard(self, x: Node, axis: int) -> Node:
        return build.reshape(x, (*x.shape[:axis], self.shards, x.shape[axis] // self.shards, *x.shape[axis + 1 :]))

    def _blocks(self, x: Node, axis: int) -> Node:
        """The full blocks of `x`, along a new first axis."""
        filled = build.slice_axis(self._by_shard(x, axis), axis + 1, 0, self.steps * self.size)
        split = build.reshape(filled, (*x.shape[:axis], self.shards, self.steps, self.size, *x.shape[axis + 1 :]))
        return build.reshape(
            build.move_axis(split, axis + 1, 0), (self.steps, *replaced(x.shape, axis, self.shards * self.size))
        )

    def _rest(self, x: Node, axis: int) -> Node:
        rest = build.slice_axis(
            self._by_shard(x, axis), axis + 1, self.steps * self.size, self.rows.count // self.shards
        )
        return build.reshape(rest, replaced(x.shape, axis, self.shards * self.left_over))

    def _joined(self, blocks: Node, rest: Node | None, axis: int) -> Node:
        """The inverse of `_blocks` and `_rest`."""
        before, after = blocks.shape[1 : axis + 1], blocks.shape[axis + 2 :]
        moved = build.move_axis(self._by_shard(blocks, axis + 1), 0, axis + 1)
        parts = [build.reshape(moved, (*before, self.shards, self.steps * self.size, *after))]
        parts += [self._by_shard(rest, axis)] if rest else []
        return build.reshape(build.concatenate(parts, axis + 1), (*before, self.rows.count, *after))
