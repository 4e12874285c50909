"""The choices of tiling: which rows to cut into tiles, how many make a tile, and how many threads share them."""

import math
from typing import NamedTuple

from prims.cost import peak_bytes, stored_bytes, work
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.passes.rows import TiledRegion, find_rows, loop_results, tile_nodes
from prims.passes.ties import store_ties
from prims.target import Target

# Tiling must cut the scratch memory by this factor to be worth a loop.
_LEAST_GAIN = 1.5
# The budget may be passed by this factor, if that saves a loop or a partial tile.
_SLACK = 1.25
# Every tile reads the constants and updates the sums. Its own values must outweigh that traffic by this factor.
_LEAST_SHARE = 4
# Each loop recomputes, so a program that keeps mixing its rows is left alone.
_MOST_LOOPS = 3
# The most parts of one program that get loops of their own: batches, say, or the leaves of a Jacobian.
MOST_PARTS = 32
# The largest values whose axes are tried.
_MOST_SEEDS = 3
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
    stored = sorted((node for node in program.nodes if not node.op.multiple), key=stored_bytes, reverse=True)
    seeds = list({node.shape: node for node in reversed(stored) if stored_bytes(node)}.values())
    seeds.sort(key=stored_bytes, reverse=True)
    tried: list[tuple[_Appraisal, tuple[Node, int]]] = []
    for seed in seeds[:_MOST_SEEDS]:
        for axis in (axis for axis, size in enumerate(seed.shape) if size > 1):
            if found := _appraise(program, find_rows(program, seed, axis), target, too_large):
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
    if best.tiles.threads > 1:
        # What stays outside the loops runs on one thread, however light it is.
        fuller = _appraise(program, find_rows(program, *start, light_too=True), target, too_large)
        if fuller and fuller.loops <= best.loops and fuller.tiles.threads >= best.tiles.threads:
            best = fuller
    return best.tiles._replace(tentative=tentative)


def _threads_for(nodes: list[Node], target: Target) -> int:
    """The shares shrink with each further thread, but the launches come one after another."""
    return 1 if target.threads == 1 else max(1, min(target.threads, math.isqrt(work(nodes).total // _WORK_PER_LAUNCH)))


def _appraise(program: Program, rows: TiledRegion, target: Target, too_large: bool) -> _Appraisal | None:
    """The best tiles of these rows; `None` if they would not pay."""
    store_ties(program, rows)
    loops = loop_results(program, rows)
    if not 0 < len(loops) <= (_MOST_LOOPS if too_large else 1):
        return None
    results = {node for loop in loops for node in loop}
    reads = {read for loop in loops for read in tile_nodes(program, rows, loop)[1]}
    whole = {read.node for read in reads if read.axis is None} | (results & rows.reducer.keys())
    least = _LEAST_SHARE * sum(node.type.nbytes for node in whole)
    tiled = peak_bytes([node for node in program.nodes if node in rows.axis])
    # What is cut or stacked is copied, to hand each thread its share.
    copied = sum(node.type.nbytes for node in ({read.node for read in reads} | results) - whole)
    useful = _threads_for([node for node in program.nodes if node in rows.reads], target)
    threads = min(useful, rows.count, (tiled - _LEAST_SHARE * copied) // max(least, 1))
    threads = min(threads, _MOST_BYTES_OF_ALL_THREADS // max(least, tiled // max(rows.count, 1), 1))
    # Rather than leave most cores idle, let XLA spread each operation over them.
    threads = threads if 2 * threads >= useful else 1
    if threads == 1 and not too_large:
        return None
    shards = math.gcd(rows.count, target.devices)
    budget = max(target.memory_budget(threads), least)
    wanted = budget * rows.count / max(tiled, 1)
    size = _tile_size(rows.count // (shards * threads), wanted / shards)
    left = peak_bytes([node for node in program.nodes if node not in rows.reads or node in results])
    scratch = left + tiled * size * shards // rows.count
    pays = scratch * _LEAST_GAIN <= left + tiled
    saved = sum(stored_bytes(node) for node in rows.axis if node not in results)
    return _Appraisal(Tiles(rows, size, shards, threads, budget), len(loops), scratch, saved) if pays else None


def _tile_size(count: int, wanted: float) -> int:
    """A size near the wanted one; one that divides the rows saves compiling a second tile."""
    largest = max(1, min(count, int(wanted * _SLACK)))
    divisors = (size for size in range(largest, largest // 2, -1) if count % size == 0)
    return next(divisors, max(1, min(count, int(wanted))))
