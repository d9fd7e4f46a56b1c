import socket
import threading
import time

import pytest

import uwsep
from uwsep.support.parallel import executors
from uwsep.support.parallel.cancellation import raise_if_cancelled
from uwsep.support.parallel.thread_limits import get_thread_count, limit_torch_threads


def test_run_tasks_consumes_items_incrementally():
    consumed_items, pending_counts = [], []
    items = (consumed_items.append(item) or item for item in range(100))
    with uwsep.limit_threads(2):
        executors.run_tasks(
            abs, items, lambda *_: pending_counts.append(len(consumed_items) - len(pending_counts))
        )
    assert len(pending_counts) == 100
    assert max(pending_counts) == 4


@pytest.mark.parametrize(("item_count", "expected_thread_count"), [(8, 1), (2, 2), (1, 4)])
def test_run_tasks_divides_threads_among_tasks(item_count, expected_thread_count):
    thread_counts = set()
    with uwsep.limit_threads(4):
        executors.run_tasks(
            lambda _: get_thread_count(), range(item_count), lambda _, n: thread_counts.add(n)
        )
    assert thread_counts == {expected_thread_count}


def test_run_tasks_cancels_other_tasks_on_error():
    started_event, completed_items = threading.Event(), []

    def run_task(item):
        if item == 0:
            started_event.wait(10)
            raise ValueError("first")
        started_event.set()
        for _ in range(10_000):
            raise_if_cancelled()
            time.sleep(0.001)
        completed_items.append(item)

    with uwsep.limit_threads(2), pytest.raises(ValueError, match="first"):
        executors.run_tasks(run_task, range(50), lambda *_: None)
    assert not completed_items


def test_process_executor_produces_identical_dataset(tmp_path):
    scenario = {
        "sample_rate": 4000,
        "samples": 200,
        "shard_size": 4,
        "sources": [{"kind": "lines", "rms": 10}, {"kind": "ship", "rms": 10}],
        "noise": {"snr_db": 20},
    }
    with executors.open_process_executor(1) as pool:
        uwsep.simulate(scenario, tmp_path / "a", count=8, executor=pool)
    uwsep.simulate(scenario, tmp_path / "b", count=8)
    for path in (tmp_path / "b").iterdir():
        assert path.read_bytes() == (tmp_path / "a" / path.name).read_bytes()


def test_dask_executor_error_names_unreachable_address(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        with (
            pytest.raises(uwsep.InputError, match=f"connect to a Dask scheduler at {address}"),
            executors.open_dask_executor(address),
        ):
            pass


def test_map_in_order_preserves_order_and_bounds_read_ahead():
    consumed_items = []
    items = (consumed_items.append(item) or -item for item in range(50))
    with uwsep.limit_threads(2):
        for index, result in enumerate(executors.map_in_order(abs, items, max_concurrency=2)):
            assert result == index
            assert len(consumed_items) <= index + 4
    assert len(consumed_items) == 50


def test_limit_torch_threads_restores_each_nested_count():
    torch = pytest.importorskip("torch")
    initial_count = torch.get_num_threads()
    with limit_torch_threads(3):
        for count in (1, 3):
            with limit_torch_threads(count):
                assert torch.get_num_threads() == count
            assert torch.get_num_threads() == 3
    assert torch.get_num_threads() == initial_count
