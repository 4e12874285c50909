"""Long rows of a pattern go in, which many entries are about to read. Each comes out as one more column.

    in:  the row of mean(v), for u - mean(v)
    out: a column that stands for all of v, so that each entry of the difference reads two columns

So a pattern takes linear memory on its way through the program, and its size is known before it is written out.
"""

from typing import Any

import numpy as np
from scipy import sparse

# Shorter rows are copied. Columns are set aside for this many hubs.
_LEAST_LENGTH, _MOST_HUBS = 64, 1024


class Hubs:
    def __init__(self, inputs: int) -> None:
        self._inputs, self.width = inputs, inputs + _MOST_HUBS
        self._numbers: dict[bytes, int] = {}
        self._rows: list[Any] = []
        self._mixers: list[str] = []

    def standing_for(self, matrix: Any, mixer: str) -> Any:
        """One column for each row, if they are long and few."""
        count = matrix.shape[0]
        if matrix.nnz < _LEAST_LENGTH * count or len(self._rows) + 4 * count > _MOST_HUBS:
            return matrix
        rows, columns = self.written_out(matrix).sorted_indices(), []
        for row in (rows[at : at + 1] for at in range(count)):
            columns.append(self._numbers.setdefault(row.indices.tobytes(), len(self._rows)))
            if columns[-1] == len(self._rows):
                self._rows.append(row)
                self._mixers.append(mixer)
        return sparse.csr_array(
            (np.ones(count, bool), self._inputs + np.array(columns), range(count + 1)), matrix.shape
        )

    def _read_by(self, matrix: Any) -> Any:
        return matrix[:, self._inputs : self._inputs + len(self._rows)]

    def entries_of(self, matrix: Any) -> int:
        """At most how many the matrix has when it is written out."""
        lengths = self._read_by(matrix) @ np.array([row.nnz - 1 for row in self._rows], np.int64)
        return int(np.minimum(np.diff(matrix.indptr) + lengths, self._inputs).sum())

    def mixer_of(self, matrix: Any) -> str:
        """The operator that made the hub behind most of the entries, if there is any."""
        entries = self._read_by(matrix).sum(0) * [row.nnz for row in self._rows]
        return self._mixers[entries.argmax()] if entries.any() else ""

    def written_out(self, matrix: Any) -> Any:
        """With columns for the inputs alone."""
        direct = matrix[:, : self._inputs]
        return direct + self._read_by(matrix) @ sparse.vstack(self._rows, format="csr") if self._rows else direct
