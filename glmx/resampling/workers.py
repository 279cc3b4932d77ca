"""Run numbered replicates in this process, on local cores or on a Dask cluster, with the same results everywhere."""

from __future__ import annotations

import contextlib
import importlib.util
import multiprocessing
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import cloudpickle
import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from glmx.errors import GlmxError
from glmx.inference.predictions.draws import generator
from glmx.jit import one_thread, thread_count
from glmx.options import check_whole

Job = Callable[[np.random.Generator], Any]

MAX_REPLICATES = 10**7
# About what a new process needs to import glmx and load its kernels.
START_UP_SECONDS = 2.0
CHUNK_SECONDS = 0.25
MAX_RESTARTS = 3
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("GLMX", "OMP", "OPENBLAS", "MKL", "NUMBA")}


@dataclass(frozen=True)
class Seeded:
    """A replicate's random numbers depend on the seed and its own number alone."""

    job: Job
    entropy: list[int]

    def __call__(self, number: int) -> Any:
        return self.job(np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=(number,))))


def replicate(job: Job, n: int, seed: Any, n_jobs: int | None, client: Any) -> list[Any]:
    """The results of `n` calls of `job`, in order."""
    check_whole("n", n)
    if n > MAX_REPLICATES:
        raise GlmxError(f"{n:,} replicates pass the limit of {MAX_REPLICATES:,}. Ask for fewer.")
    if not (n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)):
        raise GlmxError(f"n_jobs must be a number of processes, or -1 for one on every core, not {n_jobs!r}.")
    if client is not None and n_jobs is not None:
        raise GlmxError("A Dask cluster has its own number of workers. Give either n_jobs= or client=.")
    seeded = Seeded(job, generator(seed).integers(2**63, size=2).tolist())
    # A cluster's workers may be threads of this process, which would not put its settings back in order.
    with _steady():
        if client is not None:
            return _on_cluster(seeded, n, client)
        backend, configured = joblib.parallel.get_active_backend()
        n_jobs = configured if n_jobs is None else n_jobs
        # Another backend is the user's choice, or joblib's own inside its workers, which already fill the cores.
        if not isinstance(backend, joblib.parallel.LokyBackend):
            n_jobs = backend.effective_n_jobs(backend.default_n_jobs if n_jobs is None else n_jobs)
            if n_jobs > 1:
                return _on_backend(seeded, n, n_jobs)
        with contextlib.closing(_LocalRun(seeded, n, n_jobs)) as run:
            return run.finish()


@contextlib.contextmanager
def _steady() -> Iterator[None]:
    """BLAS sums in another order on more threads. What a fit would warn of is recorded as its failure."""
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class _CannotSend(GlmxError):
    def __str__(self) -> str:
        return f"Your function cannot be sent to another process ({self.args[0]}). Use n_jobs=1."


def _pack(seeded: Seeded) -> bytes:
    try:
        return cloudpickle.dumps(seeded)
    except (pickle.PicklingError, TypeError) as error:
        raise _CannotSend(error) from error


def _run_chunk(packed: bytes, numbers: Iterable[int]) -> list[Any]:
    try:
        seeded = cloudpickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise _CannotSend(error) from error
    with _steady(), one_thread():
        return [seeded(number) for number in numbers]


def _chunks(n: int, workers: int) -> list[range]:
    """Several for each worker, so that a slow one holds up little."""
    size = -(-n // max(8 * workers, 32))
    return [range(n)[at : at + size] for at in range(0, n, size)]


def _on_backend(seeded: Seeded, n: int, n_jobs: int) -> list[Any]:
    packed = _pack(seeded)
    chunks = joblib.Parallel(n_jobs)(joblib.delayed(_run_chunk)(packed, numbers) for numbers in _chunks(n, n_jobs))
    return [result for chunk in chunks for result in chunk]


def _on_cluster(seeded: Seeded, n: int, client: Any) -> list[Any]:
    if importlib.util.find_spec("distributed") is None:
        raise GlmxError("client= needs Dask. Install the extra: pip install 'glmx[dask]'")
    from distributed import Client

    if not isinstance(client, Client):
        raise GlmxError(f"client= takes a dask.distributed.Client, not {type(client).__name__}.")
    workers = sum(client.nthreads().values())
    # The scheduler can repeat a task that a dead worker took with it, but not restore scattered data.
    packed = client.submit(bytes, _pack(seeded), pure=False)
    chunks = [client.submit(_run_chunk, packed, numbers, pure=False) for numbers in _chunks(n, workers)]
    try:
        return [result for chunk in client.gather(chunks) for result in chunk]
    finally:
        client.cancel([packed, *chunks])


def _shut_down(pool: Any) -> None:
    """loky leaves behind the thread that feeds its workers, stuck for good if they died before reading their task."""
    queue = pool._call_queue
    pool.shutdown(kill_workers=True)
    queue._reader.close()
    if queue._thread is not None:
        queue._thread.join(START_UP_SECONDS)


class _LocalRun:
    """This process works too, and hands out work only to workers that are ready, so it never waits for a start."""

    def __init__(self, seeded: Seeded, n: int, n_jobs: int | None) -> None:
        self.seeded, self.n_jobs = seeded, n_jobs
        self.waiting = deque(range(n))
        self.results: list[Any] = [None] * n
        self.pool: Any = None
        self.starts_left = 0 if n_jobs == 1 or multiprocessing.current_process().daemon else 1 + MAX_RESTARTS
        self.starting: list[Future] = []
        self.running: dict[Future, list[int]] = {}
        # Of this process's last few replicates. The least is the one that compiling and other programs disturbed least.
        self.seconds: deque[float] = deque(maxlen=3)

    def finish(self) -> list[Any]:
        while self.waiting or self.running:
            try:
                self._share()
            except BrokenExecutor:
                self.close()
            except _CannotSend:
                if self.n_jobs is not None:
                    raise
                self.starts_left = 0
                self.close()
            if self.waiting:
                self._run_one(self.waiting.popleft())
            else:
                wait(self.running, return_when=FIRST_COMPLETED)
        return self.results

    def close(self) -> None:
        """End the workers, and take back what they had not finished."""
        self.waiting.extend(number for numbers in self.running.values() for number in numbers)
        if self.pool is not None:
            _shut_down(self.pool)
        self.pool, self.starting, self.running = None, [], {}

    def _run_one(self, number: int) -> None:
        began = time.perf_counter()
        with contextlib.nullcontext() if self.pool is None else one_thread():
            self.results[number] = self.seeded(number)
        self.seconds.append(time.perf_counter() - began)

    def _share(self) -> None:
        if self.pool is None and self.starts_left:
            self._start()
        for future in [future for future in self.running if future.done()]:
            for number, result in zip(self.running[future], future.result()):
                self.results[number] = result
            del self.running[future]
        ready = len([future.result() for future in self.starting if future.done()])
        # A second chunk keeps a worker busy while this process is inside a replicate of its own.
        while len(self.running) < ready * (1 + (len(self.waiting) > 2 * ready)) and len(self.waiting) > 1:
            size = min(CHUNK_SECONDS / (min(self.seconds) + 1e-6), len(self.waiting) / (4 * ready + 4))
            numbers = [self.waiting[j] for j in range(max(int(size), 1))]
            self.running[self.pool.submit(_run_chunk, self.packed, numbers)] = numbers
            for _ in numbers:
                self.waiting.popleft()

    def _n_processes(self) -> int:
        """Unasked, only as many as each have more work than it takes to start them."""
        worth = int(min(self.seconds) * len(self.waiting) / START_UP_SECONDS) if len(self.seconds) > 1 else 0
        if self.n_jobs is None and not worth:
            return 1
        if self.n_jobs is None:
            return min(1 + worth, thread_count(), joblib.cpu_count())
        return self.n_jobs if self.n_jobs > 0 else joblib.cpu_count() + 1 + self.n_jobs

    def _start(self) -> None:
        others = min(self._n_processes(), len(self.waiting)) - 1
        if others < 1:
            return
        from joblib.externals.loky import ProcessPoolExecutor

        self.packed = _pack(self.seeded)
        self.starts_left -= 1
        self.seconds.append(min(self.seconds, default=CHUNK_SECONDS))
        self.pool = ProcessPoolExecutor(others, env=ONE_THREAD)
        self.starting = [self.pool.submit(_run_chunk, self.packed, ()) for _ in range(others)]
