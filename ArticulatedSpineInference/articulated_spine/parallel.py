"""Threads for work that releases the GIL.

NumPy's own threads speed up only large products, and fight any others. A process of our own
therefore turns them off and runs a vertebra a thread. In a user's process nothing changes.
"""

import atexit
import ctypes
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
MOST_THREADS = 4  # beyond this the GIL is the limit

# How long a thread that comes back from a library waits for the GIL. Python's own is 5 ms.
SWITCH_S = 0.0003
GC_OBJECTS = 10_000  # made between two searches for cycles; imports make many, and we few
# M_MMAP_MAX, M_ARENA_MAX and M_TRIM_THRESHOLD: one heap for all, which keeps this much spare.
MALLOC_OPTIONS = ((-4, 0), (-8, 1), (-1, 400 * 2**20))

_threads = 1
_pooled = threading.local()


def usable_cores() -> int:
    """Those that the system, and OMP_NUM_THREADS if it is set, allow this process."""
    affinity = getattr(os, "sched_getaffinity", None)  # Linux alone has it
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(cores, int(allowed)), 1) if allowed.isdecimal() else cores


def take_cores() -> None:
    """Tune a process of our own. Call it first thing: once NumPy has loaded, it does nothing."""
    global _threads
    if "numpy" not in sys.modules:
        _threads = min(usable_cores(), MOST_THREADS)
        os.environ.update(dict.fromkeys(BLAS_VARIABLES, "1"))
        # In a virtual machine, a fresh huge page can take four times as long as its small ones.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
        sys.setswitchinterval(SWITCH_S)
        gc.set_threshold(GC_OBJECTS)
        atexit.register(gc.freeze)  # spares a last search through every library
        _reuse_memory()


def _reuse_memory() -> None:
    """glibc hands large arrays back to the system, and fresh pages take longer than their sums."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            for option, value in MALLOC_OPTIONS:
                ctypes.CDLL(None).mallopt(option, value)


def threads() -> int:
    """How many a library may start for one call: one, where the cores are shared out already."""
    return 1 if hasattr(_pooled, "inside") else _threads


def start_python(
    words: Iterable[str], variables: Mapping[str, str], **streams: Any
) -> subprocess.Popen[bytes]:
    """Run a module of this package, with its arguments, and read its output through a pipe."""
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    line = [sys.executable, "-P", "-m", *words]
    return subprocess.Popen(line, stdout=subprocess.PIPE, env=environment, **streams)


def thread_map[Item, Answer](work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """It pays where each NumPy call takes tens of microseconds. Shorter ones fight for the GIL."""
    items = list(items)
    if threads() == 1 or len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_threads, initializer=setattr, initargs=(_pooled, "inside", 1)) as pool:
        return list(pool.map(work, items))
