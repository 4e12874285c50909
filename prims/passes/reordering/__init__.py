"""Products are multiplied out in the order that costs least, which need not be the one that was written.

- `(x @ v) @ w` becomes `x @ (v @ w)` for many rows of `x`: what does not depend on the row leaves the batch.
- `sum(a[:, None] * b, -1)` becomes `a @ b.T`.
- Per-row gradients, which are short sums of outer products, are never built if only contractions read them.

`regions` finds the values that need not be stored. `factored` writes what reads them as sums of products of stored
values, `gram` prepares those that meet each other, and `order` multiplies them out again.
"""
