"""The one way that glmx compiles with numba, and its thread pool."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import numba.extending
from numba.core import event
from numba.core.dispatcher import Dispatcher
from threadpoolctl import LibController, ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Fused multiply-adds and reordered sums let loops vectorise; infinities and NaNs keep their meaning.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
REORDERED_SUMS = {"contract", "reassoc", "nsz"}
# numba's own annotation counts the typing context among a caller's arguments.
intrinsic: Any = numba.extending.intrinsic


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first call, and cache on disk where any cache folder can be written.

    numba does not see edits to a callee in another file, so keep compiled callers and callees together.
    """
    dispatcher = numba.njit(fastmath=REORDERED_SUMS, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


class _CompileNotice(event.Listener):
    """Says once why the first fit is slow."""

    said = False

    def on_start(self, started: event.Event) -> None:
        dispatcher: Dispatcher = started.data["dispatcher"]
        if not self.said and str(dispatcher.py_func.__module__).startswith("glmx"):
            self.said = True
            logging.getLogger("glmx").warning("glmx: compiling for this machine; later runs reuse the result.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


_ONE_THREAD = ContextVar("one_thread", default=False)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For a caller whose fellow workers already fill the cores."""
    token = _ONE_THREAD.set(True)
    try:
        yield
    finally:
        _ONE_THREAD.reset(token)


def thread_count() -> int:
    """`GLMX_NUM_THREADS`, or the cores that this process may use."""
    if _ONE_THREAD.get():
        return 1
    return max(1, int(os.environ.get("GLMX_NUM_THREADS") or numba.config.NUMBA_DEFAULT_NUM_THREADS))  # type: ignore[attr-defined]


def in_threads(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`job` on each item, results in order. The pool lasts one call, so forked children inherit no dead threads."""
    workers = min(thread_count(), len(items)) if len(items) > 1 else 1
    if workers == 1:
        return [job(item) for item in items]
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(job, items))
    finally:
        pool.shutdown(cancel_futures=True)


class _SerialBlas(contextlib.ContextDecorator):
    """Holds BLAS to one thread while any fit, or any table of one, is computed.

    Its threads spin while they wait, which makes a fit's many small products ten times slower on a busy machine, and
    their number would change the last digits.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @functools.cached_property
    def _libraries(self) -> list[LibController]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [library.num_threads for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, count in zip(self._libraries, self._before):
                    library.set_num_threads(count)


serial_blas = _SerialBlas()
