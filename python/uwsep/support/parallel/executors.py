"""Running tasks on threads, processes or a Dask cluster."""

import ctypes
import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager
from itertools import islice
from queue import SimpleQueue

from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
from uwsep.support.parallel.cancellation import (
    CancelEvent,
    cancellation_scope,
    set_cancel_event,
)
from uwsep.support.parallel.thread_limits import (
    get_thread_count,
    limit_threads,
    limit_torch_threads,
    set_worker_torch_threads,
)

# Saturates a large cluster, and bounds memory independently of the number of tasks.
MAX_PENDING_TASKS = 2048
MAX_PROCESSES = 1024
CONNECT_TIMEOUT_S = 10
INTERRUPT_TIMEOUT_S = 1


def run_tasks[ItemT, ResultT](
    function: Callable[[ItemT], ResultT],
    items: Iterable[ItemT],
    on_result: Callable[[ItemT, ResultT], object],
    executor: Executor | None = None,
) -> None:
    """Call `function` on each item, and `on_result(item, result)` as each task completes.

    Each task's kernels get one thread, unless there are fewer items than default threads. On an
    error or Ctrl-C, pending tasks are cancelled, and those running on this process's threads
    stop at their next `raise_if_cancelled`. Ctrl-C waits at most `INTERRUPT_TIMEOUT_S` for them.

    Args:
        function: Must be picklable, as must the items, if `executor` uses other processes.
        items: Consumed incrementally, so it may be lazy and long.
        on_result: Runs in the calling thread, in order of completion.
        executor: Not shut down. By default, a thread pool of `get_thread_count()` workers.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}: "
            "for a Dask client, pass client.get_executor()"
        )
    threads_per_task, max_pending = 1, MAX_PENDING_TASKS
    with ExitStack() as stack:
        if executor is None:
            worker_count = thread_count = get_thread_count()
            if isinstance(items, Sized):
                worker_count = max(1, min(thread_count, len(items)))
            threads_per_task, max_pending = thread_count // worker_count, 2 * worker_count
            executor = ThreadPoolExecutor(worker_count, "uwsep")
            stack.callback(executor.shutdown, wait=False)
        cancel_event = threading.Event() if isinstance(executor, ThreadPoolExecutor) else None
        if cancel_event:
            stack.enter_context(limit_torch_threads(None))
        remaining_items = iter(items)
        pending: dict[Future[ResultT], ItemT] = {}
        completed: SimpleQueue[Future[ResultT]] = SimpleQueue()
        timeout_s = None
        try:
            while True:
                for item in islice(remaining_items, max_pending - len(pending)):
                    future = executor.submit(
                        _run_task, function, item, threads_per_task, cancel_event
                    )
                    pending[future] = item
                    future.add_done_callback(completed.put)
                if not pending:
                    return
                future = completed.get()
                on_result(pending.pop(future), future.result())
        except KeyboardInterrupt:
            timeout_s = INTERRUPT_TIMEOUT_S
            raise
        except BrokenExecutor:
            pending.clear()  # The pool fails its own futures, and crashes on a cancelled one.
            raise
        finally:
            running = [future for future in pending if not future.cancel()]
            if cancel_event:
                cancel_event.set()
                wait(running, timeout_s)


def map_in_order[ItemT, ResultT](
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], max_concurrency: int
) -> Generator[ResultT]:
    """Yield `function(item)` in input order, computing up to `max_concurrency` items concurrently.

    For a stream of similar items this is faster than parallelising each item: the Python code
    between kernels overlaps too, and an item's data stays in one core's cache.
    """
    thread_count = get_thread_count()
    if (worker_count := min(thread_count, max_concurrency)) <= 1:
        yield from map(function, items)
        return
    with limit_torch_threads(None):
        pool = ThreadPoolExecutor(worker_count, "uwsep")
        try:
            yield from pool.map(
                lambda item: _run_task(function, item, thread_count // worker_count, None),
                items,
                buffersize=worker_count + 1,
            )
        finally:
            pool.shutdown(cancel_futures=True)


def _run_task[ItemT, ResultT](
    function: Callable[[ItemT], ResultT],
    item: ItemT,
    thread_count: int,
    cancel_event: CancelEvent | None,
) -> ResultT:
    set_worker_torch_threads(thread_count)
    _reset_malloc_thresholds()
    with cancellation_scope(cancel_event), limit_threads(thread_count):
        return function(item)


@functools.cache
def _reset_malloc_thresholds() -> None:
    """Undo Dask's malloc setting, under which page faults make small arrays four times slower."""
    if sys.platform == "linux" and "MALLOC_TRIM_THRESHOLD_" in os.environ:
        trim_threshold_option, mmap_threshold_option = -1, -3
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            # The maximum values of glibc's dynamic thresholds.
            mallopt(trim_threshold_option, 64 << 20)
            mallopt(mmap_threshold_option, 32 << 20)


@contextmanager
def open_process_executor(count: int) -> Iterator[Executor]:
    """Yield a pool of `count` local processes, which exit even if this process is killed."""
    count = validate_integer(count, "processes", maximum=MAX_PROCESSES)
    context = multiprocessing.get_context("spawn")
    cancel_event = context.Event()
    with ProcessPoolExecutor(count, context, _initialise_worker_process, (cancel_event,)) as pool:
        try:
            yield pool
        except BrokenExecutor as error:
            raise OSError(
                "a worker process was killed: if it ran out of memory, use fewer processes"
            ) from error
        except BaseException:
            cancel_event.set()
            raise


def _initialise_worker_process(cancel_event: CancelEvent) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    set_cancel_event(cancel_event)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def open_dask_executor(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'uwsep[cluster]'") from error
    try:
        get_address_host_port(address)  # A Client with a malformed address hangs at exit.
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"can't connect to a Dask scheduler at {address}: give the address that "
            "`dask scheduler` prints"
        ) from error
    try:
        yield client.get_executor(pure=False)
    except KilledWorker as error:
        raise OSError("one task killed several Dask workers: give them more memory") from error
    except CancelledError as error:
        raise OSError(f"lost the Dask scheduler at {address}: run the command again") from error
    finally:
        client.close()
