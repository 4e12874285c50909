"""Tiling: run what maps over rows tile by tile, forward and backward together, and add up the reductions.

Rows that do not fill a last tile get a tile of their own size, so nothing is padded. On a CPU the tiles are
shared out among threads, and each has a loop of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from prims.ir.graph import Node, copy_equation, fold
from prims.ir.options import options
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import ArrayType, replaced
from prims.passes.one_tile import one_tile
from prims.passes.regions import loop_results, tile_nodes
from prims.passes.shares import COMBINE, with_plain_scatters
from prims.passes.simplify import simplify
from prims.passes.tile_choice import MOST_PARTS, Tiles, choose_tiles
from prims.primitives import build
from prims.primitives.accumulation import accumulator
from prims.primitives.control import scan, split
from prims.primitives.parallel import parallel
from prims.primitives.reduction import identity_of
from prims.primitives.uniform import uniform_value
from prims.target import Target

Loop = Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]
# How deeply loops are nested, for inner axes.
_MOST_DEPTH = 4


def tile(program: Program, target: Target, depth: int = _MOST_DEPTH) -> Program:
    """The outermost rows come first. A loop or a branch that is still too large then gets tiles within it."""
    settled, program = program, with_plain_scatters(program)
    for _ in range(MOST_PARTS if depth else 0):
        if (tiles := choose_tiles(program, target)) is None:
            break
        # Cutting into tiles leaves transposes that move nothing, which the next round would take for large values.
        program = simplify(Program.build(program.input_types, _Tiler(program, tiles, target, depth).outputs))
        settled = settled if tiles.tentative else program

    def finish(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is not parallel:
            return with_bodies(node, inputs, lambda body: tile(body, target._replace(threads=1), depth))
        return node.params["body"].inline(*inputs) if node.params["count"] == 1 else node.rebuild(inputs)

    return settled.rewrite(finish) if any(bodies(node.params) for node in settled.nodes) else settled


class _Tiler:
    def __init__(self, program: Program, tiles: Tiles, target: Target, depth: int) -> None:
        self.program, self.target, self.depth = program, target, depth
        self.rows, self.size, self.shards, self.threads, self.budget, _ = tiles
        self.steps = self.rows.count // (self.shards * self.size * self.threads) * self.threads
        self.left_over = self.rows.count // self.shards - self.steps * self.size
        self.whole: dict[Node, Node] = {}

    def outputs(self, *inputs: Node) -> list[Node]:
        self.whole.update(zip(self.program.inputs, inputs))
        for results in loop_results(self.program, self.rows):
            self._loop(results)
        return fold(self.program.outputs, self.whole, copy_equation)

    def _loop(self, results: Sequence[Node]) -> None:
        rows = self.rows
        nodes, outside = tile_nodes(self.program, rows, results)
        values = dict(zip(outside, fold([read.node for read in outside], self.whole, copy_equation)))
        # Scalar constants are written into the body, where XLA can fold them.
        consts = [read for read in outside if read.axis is None and (read.node.level or read.node.size != 1)]
        cut = [(read, read.axis) for read in outside if read.axis is not None]
        shares, stacked = ([node for node in results if (node in rows.axis) == flag] for flag in (False, True))

        def step(size: int, *inputs: Node) -> list[Node]:
            scalars = [read for read in outside if not read.node.level and read.node.size == 1]
            given = {read: fold([read.node], {}, copy_equation)[0] for read in scalars}
            whole, sums_so_far, slices = split(inputs, len(consts), len(shares))
            given |= zip([*consts, *[read for read, _ in cut]], whole + slices)
            computed = one_tile(rows, nodes, given, size * self.shards)
            sums = [self._added(x, so_far, computed[x]) for x, so_far in zip(shares, sums_so_far)]
            return sums + [computed[node] for node in stacked]

        fixed = [values[read] for read in consts]
        xs = [self._tiles(values[read], axis) for read, axis in cut]
        totals = [self._start(x).type for x in shares]
        types = [*[x.type for x in fixed], *totals, *[ArrayType(x.shape[1:], x.dtype) for x in xs]]
        body = Program.build(types, lambda *inputs: step(self.size, *inputs))
        with options(memory_budget=self.budget):
            body = tile(body, self.target._replace(devices=1, threads=1), self.depth - 1)

        def loop(fixed: Sequence[Node], xs: Sequence[Node]) -> Sequence[Node]:
            start = list(map(self._start, shares))
            params = {"body": body, "length": self.steps // self.threads, "reverse": False}
            return scan.bind([*fixed, *start, *xs], params | {"consts": len(fixed), "carries": len(start)})

        looped = self._on_threads(loop, fixed, xs, shares)
        last: Sequence[Node | None] = [None] * len(looped)
        if self.left_over:
            rests = [self._rest(values[read], axis) for read, axis in cut]
            last = step(self.left_over, *fixed, *looped[: len(shares)], *rests)
        for node, main, rest in zip(shares + stacked, looped, last):
            joined = self._joined(main, rest, rows.axis[node]) if node in rows.axis else rest or main
            self.whole[node] = build.convert(joined, node.dtype)

    def _start(self, share: Node) -> Node:
        if (reducer := self.rows.reducer.get(share)) is None:
            return build.zeros(share.type)
        total = ArrayType(share.shape, accumulator(share.dtype)) if reducer == "sum" else share.type
        # The zero that a scatter starts from has a sign.
        scattered = self.rows.is_scattered(share)
        return build.full(total, uniform_value(share.inputs[0]) if scattered else identity_of(reducer, total.dtype))

    def _combined(self, share: Node, so_far: Node, new: Node) -> Node:
        """What has no reducer is the same in every tile."""
        return COMBINE[self.rows.reducer[share]](so_far, new) if share in self.rows.reducer else new

    def _added(self, share: Node, so_far: Node, new: Node) -> Node:
        """A scatter goes straight into the total, so that a tile touches only the entries that it changes."""
        if self.rows.is_scattered(share):
            return new.rebuild([so_far, *new.inputs[1:]])[0]
        return self._combined(share, so_far, new)

    def _on_threads(self, loop: Loop, fixed: list[Node], xs: list[Node], shares: list[Node]) -> list[Node]:
        """The results of `loop`, from one such loop per thread. Even a lone one is wrapped, so later rounds skip it."""
        each = self.steps // self.threads
        parts = [build.slice_axis(x, 0, at * each, (at + 1) * each) for at in range(self.threads) for x in xs]
        passed = [x for x in fixed if x.level]

        def of_thread(*inputs: Node) -> Sequence[Node]:
            return loop(fold(fixed, dict(zip(passed, inputs)), copy_equation), inputs[len(passed) :])

        body = Program.build([x.type for x in passed + parts[: len(xs)]], of_thread)
        results = parallel.bind(passed + parts, {"body": body, "consts": len(passed), "count": self.threads})
        by_result = [results[at :: len(body.outputs)] for at in range(len(body.outputs))]
        sums = [reduce(partial(self._combined, x), terms) for x, terms in zip(shares, by_result)]
        return sums + [build.concatenate(tiles, 0) for tiles in by_result[len(shares) :]]

    def _by_shard(self, x: Node, axis: int) -> Node:
        return build.reshape(x, (*x.shape[:axis], self.shards, x.shape[axis] // self.shards, *x.shape[axis + 1 :]))

    def _tiles(self, x: Node, axis: int) -> Node:
        """The full tiles of `x`, along a new first axis."""
        filled = build.slice_axis(self._by_shard(x, axis), axis + 1, 0, self.steps * self.size)
        apart = build.reshape(filled, (*x.shape[:axis], self.shards, self.steps, self.size, *x.shape[axis + 1 :]))
        each = replaced(x.shape, axis, self.shards * self.size)
        return build.reshape(build.move_axis(apart, axis + 1, 0), (self.steps, *each))

    def _rest(self, x: Node, axis: int) -> Node:
        start = self.steps * self.size
        rest = build.slice_axis(self._by_shard(x, axis), axis + 1, start, start + self.left_over)
        return build.reshape(rest, replaced(x.shape, axis, self.shards * self.left_over))

    def _joined(self, tiles: Node, rest: Node | None, axis: int) -> Node:
        """The inverse of `_tiles` and `_rest`."""
        before, after = tiles.shape[1 : axis + 1], tiles.shape[axis + 2 :]
        moved = build.move_axis(self._by_shard(tiles, axis + 1), 0, axis + 1)
        parts = [build.reshape(moved, (*before, self.shards, self.steps * self.size, *after))]
        parts += [self._by_shard(rest, axis)] if rest else []
        return build.reshape(build.concatenate(parts, axis + 1), (*before, self.rows.count, *after))
