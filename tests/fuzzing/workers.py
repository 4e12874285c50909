"""Judges programs in other processes, so that a hang or a crash costs one program and not the run."""

import gc
import multiprocessing
import time
from multiprocessing.connection import wait

import jax

from tests.fuzzing.judging import FAILED, Outcome, judge
from tests.fuzzing.programs import draw

# Compiled code piles up in a process.
PROGRAMS_PER_PROCESS = 2500


def _serve(connection, shares):
    jax.config.update("jax_enable_x64", True)
    # Programs are many small objects; frequent collections would take much of the time.
    gc.set_threshold(50_000, 20, 100)
    while True:
        connection.send(judge(connection.recv(), *shares))


class _Worker:
    def __init__(self, shares):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, shares), daemon=True)
        self.process.start()
        theirs.close()
        self.programs = 0

    def start(self, seed, patience):
        self.seed, self.deadline, self.programs = seed, time.monotonic() + patience, self.programs + 1
        self.connection.send(seed)

    def outcome(self):
        """`None` while it is at work and in time."""
        try:
            if self.connection.poll():
                return self.connection.recv()
            if time.monotonic() < self.deadline:
                return None
            symptom = "hang"
        except (EOFError, ConnectionError):
            symptom = "crash"
        self.stop()
        details = f"{symptom}, exit code {self.process.exitcode}\n{draw(self.seed)}"
        return Outcome(self.seed, FAILED, symptom=symptom, details=details)

    def stop(self):
        self.process.kill()
        self.process.join()


def judge_all(seeds, workers, patience, shares):
    """The outcomes, in the order in which they arrive."""
    busy, idle = [], []

    def collect():
        wait([worker.connection for worker in busy], timeout=1)
        for worker in [*busy]:
            if outcome := worker.outcome():
                busy.remove(worker)
                if worker.programs == PROGRAMS_PER_PROCESS:
                    worker.stop()
                idle.extend([worker] * worker.process.is_alive())
                yield outcome

    try:
        for seed in seeds:
            busy.append(idle.pop() if idle else _Worker(shares))
            busy[-1].start(seed, patience)
            while len(busy) == workers:
                yield from collect()
        while busy:
            yield from collect()
    finally:
        for worker in busy + idle:
            worker.stop()
