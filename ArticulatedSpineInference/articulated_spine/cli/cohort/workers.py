"""Running jobs in child processes, here or on a cluster, so that no case can stop the others."""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any

from ...errors import InputError
from ...parallel import start_python, usable_cores

Job = dict[str, Any]
# Yields each job's number and failure, as it ends.
Runner = Callable[[Sequence[Job]], Iterator[tuple[int, str]]]

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "VTK_SMP_MAX_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
CONNECT_S = 10

_own = threading.local()


class Worker:
    """A child process that lives from job to job, so that imports and the model load once."""

    def __init__(self, threads: int) -> None:
        variables = dict.fromkeys(THREAD_VARIABLES, str(threads))
        self.process = start_python([str(__package__)], variables, stdin=subprocess.PIPE)

    def run(self, job: Job) -> str:
        """Returns why the job failed; empty if it did not."""
        assert self.process.stdin and self.process.stdout
        deadline = time.monotonic() + job["timeout"]
        timer = threading.Timer(job["timeout"], self.process.kill)
        timer.daemon = True
        timer.start()
        with suppress(OSError):  # a dead child also gives no reply
            self.process.stdin.write(json.dumps(job).encode() + b"\n")
            self.process.stdin.flush()
        reply = self.process.stdout.readline()
        timer.cancel()
        if reply:
            return json.loads(reply)
        self.close()
        if time.monotonic() >= deadline:
            return f"Stopped after {job['timeout']:g} s. Raise --timeout if the case needs longer."
        return (
            f"The process ended with status {self.process.returncode}. If memory ran out, "
            "lower --jobs."
        )

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass  # leaving the block closes the pipes and waits


def run_job(job: Job, threads: int = 1, started: list[Worker] | None = None) -> str:
    """Run a job in this thread's own worker, which is replaced if it has died."""
    if not hasattr(_own, "worker") or _own.worker.process.poll() is not None:
        _own.worker = Worker(threads)
        if started is not None:
            started.append(_own.worker)
    return _own.worker.run(job)


@contextmanager
def this_machine(processes: int | None) -> Iterator[Runner]:
    """The processes share the cores out between them."""
    cores, started = usable_cores(), list[Worker]()
    pool = ThreadPoolExecutor(processes or cores)

    def run_all(jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
        threads = max(cores // min(processes or cores, len(jobs) or 1), 1)
        numbers = {pool.submit(run_job, job, threads, started): n for n, job in enumerate(jobs)}
        for future in as_completed(numbers):
            yield numbers[future], future.result()

    try:
        yield run_all
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.process.kill()
        pool.shutdown()
        for worker in started:
            worker.close()


@contextmanager
def cluster(scheduler: str) -> Iterator[Runner]:
    """Each thread of a Dask worker keeps one process."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install it with: pip install 'articulated-spine[cluster]'"
        ) from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_S)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Check the address, or leave it out."
        ) from error

    def run_all(jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
        futures = client.map(run_job, jobs, pure=False)
        numbers = {future.key: n for n, future in enumerate(futures)}
        for future in distributed.as_completed(futures):
            try:
                failure = future.result()
            except Exception as error:
                failure = f"The cluster could not run it: {error}"
            yield numbers[future.key], failure

    with client:
        yield run_all
