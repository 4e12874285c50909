"""A call of a generator goes in, and its result comes out: memoised recursion, for graphs deeper than Python's stack.

in:  (depth, 5000), where `depth(n)` returns `n and 1 + (yield depth, n - 1)`
out: 5000
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from prims.ir.effort import spend

T = TypeVar("T")
# A generator that yields `(function, *arguments)` for each call that it needs, and is sent the result.
Steps = Generator[tuple[Any, ...], Any, T]


def each(calls: Iterable[tuple[Any, ...]]) -> Steps[list[Any]]:
    results = []
    for call in calls:
        results.append((yield call))
    return results


def recurse(call: tuple[Any, ...], memo: dict[tuple[Any, ...], Any]) -> Any:
    if call in memo:
        return memo[call]
    stack, result = [(call, call[0](*call[1:]))], None
    while stack:
        try:
            needed = stack[-1][1].send(result)
        except StopIteration as finished:
            result = memo[stack.pop()[0]] = finished.value
            continue
        result = memo.get(needed, memo)
        if result is memo:
            spend()
            stack.append((needed, needed[0](*needed[1:])))
            result = None
    return result
