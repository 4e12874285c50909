"""The choices of tiling: which rows to cut into tiles, how many make a tile, and how many threads share them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from prims.cost import WORK_PER_BYTE, peak_bytes, stored_bytes, work
from prims.ir.graph import PICK, Node
from prims.ir.program import Program
from prims.passes.regions import TiledRegion, leave_out_light_work, loop_results, tile_nodes
from prims.passes.rows import LIGHTER, find_rows
from prims.passes.ties import store_ties
from prims.primitives.control import scan
from prims.primitives.indexing import gather
from prims.target import Target

# Tiling must cut the scratch memory by this factor to be worth a loop.
_LEAST_GAIN = 1.5
# The budget may be passed by this factor, if that saves a loop or a partial tile.
_SLACK = 1.25
# Every tile reads the constants and updates the sums. Its own values must outweigh that traffic by this factor.
_LEAST_SHARE = 4
# A program that passes the memory limit may take this many times the work.
_MOST_WORK = 4
# The most parts of one program that get loops of their own: batches, say, or the leaves of a Jacobian.
MOST_PARTS = 32
# The largest values whose axes are tried.
_MOST_SEEDS = 3
# A thread's tile shrinks to half of its budget while its largest value keeps this many bytes, to repay a launch.
_LARGE_VALUE = 2**16
# Launching one more thread and joining its results takes as long as this much `work`.
_WORK_PER_LAUNCH = 2**24
# Where tiles cannot be made small, memory must not grow with the number of cores.
_MOST_BYTES_OF_ALL_THREADS = 2**30


class Tiles(NamedTuple):
    rows: TiledRegion
    # A tile takes `size` rows from each of the `shards` that devices hold, so that no row has to move.
    size: int
    shards: int
    threads: int
    # The bytes that a tile was allowed. Only one that takes more, as a single row may, is worth cutting further.
    budget: int
    # Other parts of the program take as much memory, so these tiles save none unless those get tiles too.
    tentative: bool = False


class _Appraisal(NamedTuple):
    tiles: Tiles
    loops: int
    # The scratch memory that one thread's loop would leave.
    scratch: int
    # The bytes of all values that would no longer be held whole.
    saved: int


def choose_tiles(program: Program, target: Target) -> Tiles | None:
    """The tiles that leave the least scratch memory, or `None` if they would neither save memory nor time."""
    peak = peak_bytes(program.nodes)
    too_large = peak > _SLACK * target.memory_budget()
    if not too_large and _threads_for(program.nodes, target) == 1:
        return None
    seeds = sorted((node for node in program.nodes if _bytes_of_own(node)), key=_bytes_of_own, reverse=True)
    seeds = sorted({node.shape: node for node in reversed(seeds)}.values(), key=_bytes_of_own, reverse=True)
    # Light values lead into a loop, a branch or a checkpoint, and out of it.
    has_control = any(node.op.multiple and node.op.follow for node in program.nodes)

    def appraise(seed: Node, axis: int, light_too: bool) -> _Appraisal | None:
        rows = find_rows(program, seed, axis, light_too=light_too, through_control=True)
        leave_out_light_work(program, rows, _bytes_of_a_step(seed) // LIGHTER)
        return _appraise(program, rows, target, peak)

    tried: list[tuple[_Appraisal, tuple[Node, int]]] = []
    for seed in seeds[:_MOST_SEEDS]:
        for axis in (axis for axis, size in enumerate(seed.shape) if size > 1):
            if found := appraise(seed, axis, has_control):
                tried.append((found, (seed, axis)))
        if enough := [trial for trial in tried if trial[0].scratch * _LEAST_GAIN <= peak]:
            best, start = min(enough, key=lambda trial: trial[0].scratch)
            break
    else:
        if not tried:
            return None
        # The peak says little while other parts reach it too, as the columns of a Jacobian do.
        best, start = max(tried, key=lambda trial: trial[0].saved / trial[0].loops)
    tentative = best.scratch >= peak
    if tentative and not (too_large and best.saved * MOST_PARTS >= sum(map(stored_bytes, program.nodes))):
        return None
    if best.tiles.threads > 1 and not has_control:
        # What stays outside the loops runs on one thread, however light it is.
        fuller = appraise(*start, light_too=True)
        if fuller and fuller.loops <= best.loops and fuller.tiles.threads >= best.tiles.threads:
            best = fuller
    return best.tiles._replace(tentative=tentative)


def _bytes_of_own(node: Node) -> int:
    if node.op is PICK:
        return node.type.nbytes if node.inputs[0].op.follow else 0
    return 0 if node.op.multiple else stored_bytes(node)


def _bytes_of_a_step(node: Node) -> int:
    loop = node.inputs[0] if node.op is PICK else node
    stacked = loop.op is scan and node.params["index"] >= loop.params["carries"]
    return node.type.nbytes // (node.shape[0] if stacked else 1)


def _threads_for(nodes: list[Node], target: Target) -> int:
    """The shares shrink with each further thread, but the launches come one after another."""
    return 1 if target.threads == 1 else max(1, min(target.threads, math.isqrt(work(nodes).total // _WORK_PER_LAUNCH)))


def _appraise(program: Program, rows: TiledRegion, target: Target, peak: int) -> _Appraisal | None:
    """The best tiles of these rows; `None` if they would not pay."""
    store_ties(program, rows)
    loops, too_large = loop_results(program, rows), peak > _SLACK * target.memory_budget()
    if not loops or (len(loops) > 1 and not too_large):
        return None
    results = {node for loop in loops for node in loop}
    bodies, outside = zip(*[tile_nodes(program, rows, loop) for loop in loops])
    untiled, tiled = _held(rows, program.nodes), max(_held(rows, body) for body in bodies)
    once, again = work(set().union(*bodies)).total, sum(work(body).total for body in bodies)
    # Each further loop recomputes.
    if again > max(once + WORK_PER_BYTE * untiled, _MOST_WORK * once * (peak > target.memory_limit())):
        return None
    # A carry must start from something, which a random key cannot.
    if not all(isinstance(node.dtype, np.dtype) for node in results - rows.axis.keys()):
        return None
    reads = {read for own in outside for read in own}
    whole = {read.node for read in reads if read.axis is None} | (results - rows.axis.keys())
    least = _LEAST_SHARE * max(map(partial(_traffic, rows), bodies, loops))
    # What is cut or stacked is copied, to hand each thread its share.
    copied = sum(node.type.nbytes for node in ({read.node for read in reads} | results) - whole)
    useful = _threads_for([node for node in program.nodes if node in rows.reads], target)
    threads = min(useful, rows.count, (untiled - _LEAST_SHARE * copied) // max(least, 1))
    threads = min(threads, _MOST_BYTES_OF_ALL_THREADS // max(least, tiled // max(rows.count, 1), 1))
    # Rather than leave most cores idle, let XLA spread each operation over them.
    threads = threads if 2 * threads >= useful else 1
    if threads == 1 and not too_large:
        return None
    shards = math.gcd(rows.count, target.devices)
    budget = max(target.memory_budget(threads), least)
    wanted = budget * rows.count / max(tiled, 1)
    if threads > 1:
        smaller, largest = max(budget / 2, _LEAST_SHARE * least), max(1, *map(_bytes_of_own, rows.axis))
        wanted = min(wanted, rows.count * max(smaller / max(tiled, 1), _LARGE_VALUE / largest))
    size = _tile_size(rows.count // (shards * threads), wanted / shards)
    left = peak_bytes([node for node in program.nodes if node not in rows.reads or node in results])
    scratch = left + tiled * size * shards // rows.count
    # Other parts may hold more than this one. If it is too large by itself, it is judged by itself.
    beside = min(left, copied) if untiled > _SLACK * target.memory_budget() else left
    pays = (scratch - left + beside) * _LEAST_GAIN <= beside + untiled
    saved = sum(_bytes_of_own(node) for node in rows.axis if node not in results)
    return _Appraisal(Tiles(rows, size, shards, threads, budget), len(loops), scratch, saved) if pays else None


def _held(rows: TiledRegion, nodes: list[Node]) -> int:
    """The peak of the bytes that shrink with the tile."""
    return peak_bytes([node for node in nodes if node in rows.axis or (node.op.multiple and node in rows.reads)])


def _traffic(rows: TiledRegion, body: list[Node], results: list[Node]) -> int:
    """The bytes that every tile of a loop reads or updates, whatever its size. Indexing touches only what it needs."""
    read = {
        x
        for node in body
        for (x, axis), same in rows.sources(node)
        if axis is None and not same and not (node.op is gather and node.inputs[0] is x)
    }
    updated = {node for node in results if node not in rows.axis and not rows.is_scattered(node)}
    return sum(node.type.nbytes for node in read | updated)


def _tile_size(count: int, wanted: float) -> int:
    """A size near the wanted one; one that divides the rows saves compiling a second tile."""
    largest = max(1, min(count, int(wanted * _SLACK)))
    divisors = (size for size in range(largest, largest // 2, -1) if count % size == 0)
    return next(divisors, max(1, min(count, int(wanted))))
