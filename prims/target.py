"""What the passes know about the machine that a program is compiled for."""

from typing import NamedTuple

from prims.cores import usable_cores
from prims.ir.options import current_options

MIB = 2**20


class Target(NamedTuple):
    platform: str
    devices: int = 1
    # How many shares of a batch may run at once. More than one needs a caller that uses `prims.runtime.threads`.
    threads: int = 1

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def is_gpu(self) -> bool:
        """JAX says "gpu" of a backend, and "cuda" or "rocm" of a lowering."""
        return self.platform in ("gpu", "cuda", "rocm")

    def with_threads(self) -> "Target":
        """Several devices have their threads already."""
        chosen = current_options().threads or usable_cores()
        return self._replace(threads=chosen if self.is_cpu and self.devices == 1 else 1)

    def memory_budget(self, threads: int = 1) -> int:
        """The scratch memory of each thread.

        On the CPU it is what the allocator reuses, or what stays near a core's cache if the core works alone.
        Elsewhere it is only a bound that keeps large batches possible.
        """
        if (chosen := current_options().memory_budget) is not None:
            return chosen // threads
        return 4096 * MIB if not self.is_cpu else 20 * MIB if threads == 1 else 4 * MIB

    def memory_limit(self) -> int:
        """The scratch memory beyond which a program is tiled even if that makes it slower."""
        return 512 * MIB if self.is_cpu and current_options().memory_budget is None else self.memory_budget()
