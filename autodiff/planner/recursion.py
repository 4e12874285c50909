"""Memoised recursion that does not use Python's stack, since graphs are deeper than that allows."""

from collections.abc import Generator
from typing import Any, TypeVar

from prims.ir.effort import spend

T = TypeVar("T")
# A generator that yields `(function, *arguments)` for each call that it needs, and is sent the result.
Steps = Generator[tuple[Any, ...], Any, T]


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
