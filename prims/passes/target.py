"""What the passes know about the machine that a program is compiled for."""

from typing import NamedTuple

from prims.options import current_options

MIB = 2**20


class Target(NamedTuple):
    platform: str
    devices: int = 1

    @property
    def tuned(self) -> bool:
        """Rules of thumb were measured on the CPU alone, so elsewhere they are off."""
        return self.platform == "cpu"

    @property
    def memory_budget(self) -> int:
        """On the CPU, scratch that the allocator reuses; elsewhere, only a bound that keeps large batches possible."""
        chosen = current_options().memory_budget
        return (20 * MIB if self.tuned else 4096 * MIB) if chosen is None else chosen
