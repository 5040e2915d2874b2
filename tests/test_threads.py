import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_pear import PearRegressor, explain
from sklearn_pear._threads import (
    _load,
    _policy,
    one_thread,
    threads_for_rows,
    threads_for_step,
    threads_for_table,
)

ALLOWED = 3
HUGE = 10**6


def counts(api=None):
    return {pool["num_threads"] for pool in threadpool_info() if api in (None, pool["user_api"])}


def torch_counts():
    """Those of OpenMP and, where torch has it, of MKL."""
    lines = torch.__config__.parallel_info().splitlines()
    return {int(line.split(":")[-1]) for line in lines if "get_max_threads" in line}


@pytest.fixture
def idle(monkeypatch):
    """A user who allows three threads, whatever the environment says, on a large idle machine."""
    monkeypatch.setattr(_policy, "free_cores", lambda may_wait: 64)
    before = torch.get_num_threads()
    with threadpool_limits(ALLOWED):
        torch.set_num_threads(ALLOWED)
        yield
        torch.set_num_threads(before)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_limit_is_undone_after_an_error(idle, error):
    with pytest.raises(error), one_thread():
        assert counts() == torch_counts() == {1}
        with threads_for_table(HUGE, 100):
            raise error
    assert counts() == torch_counts() == {ALLOWED}


@pytest.mark.parametrize("scope", [threads_for_table, threads_for_step, threads_for_rows])
def test_only_large_work_gets_threads_and_no_more_than_allowed(idle, scope):
    with one_thread():
        with scope(500, 20):
            assert counts() == torch_counts() == {1}
        with scope(HUGE, HUGE):
            assert counts("openmp") == torch_counts() == {ALLOWED}
        assert counts() == torch_counts() == {1}
    torch.set_num_threads(1)
    with threadpool_limits(1), one_thread(), scope(HUGE, HUGE):
        assert counts() == torch_counts() == {1}


def test_a_busy_machine_lowers_the_threads_unless_results_must_repeat(idle, monkeypatch):
    monkeypatch.setattr(_policy, "free_cores", lambda may_wait: 2)
    with threads_for_step(HUGE, HUGE):
        assert torch_counts() == {2}
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with threads_for_step(HUGE, HUGE):
        assert torch_counts() == {ALLOWED}


def test_blocks_that_overlap_in_two_threads():
    entered = threading.Event()
    first_left = threading.Event()

    def second():
        before = torch.get_num_threads()
        with one_thread():
            entered.set()
            first_left.wait(30)
            inside = counts()
        return before, inside, torch.get_num_threads()

    with ThreadPoolExecutor(1) as pool:
        in_new_thread = pool.submit(torch.get_num_threads).result()
    with ThreadPoolExecutor(1) as pool:
        # Set by a thread that has ended, so that threadpoolctl reserves the pools for nobody.
        limits = pool.submit(threadpool_limits, ALLOWED, "blas").result()
    try:
        with ThreadPoolExecutor(1) as pool:
            with one_thread():
                result = pool.submit(second)
                entered.wait(30)
            first_left.set()
            assert result.result() == (in_new_thread, {1}, in_new_thread)
        assert counts("blas") == {ALLOWED}
    finally:
        limits.restore_original_limits()


@pytest.mark.parametrize(("others", "free"), [(0.1, 8), (1.0, 7), (5.2, 3), (8.0, 1)])
def test_free_cores_leave_out_other_processes_but_not_ours(others, free, monkeypatch):
    now = SimpleNamespace(seconds=100.0)

    def sleep(seconds):
        now.seconds += seconds

    def cpu_times(percpu):
        return [SimpleNamespace(user=(others + 2) * now.seconds / 8, idle=1e9)] * 8

    clock = SimpleNamespace(
        monotonic=lambda: now.seconds, process_time=lambda: 2 * now.seconds, sleep=sleep
    )
    monkeypatch.setattr(_load, "time", clock)
    monkeypatch.setattr(_load, "psutil", SimpleNamespace(cpu_times=cpu_times, Process=object))
    monkeypatch.setattr(_load, "_quota", lambda: 16)
    monkeypatch.setattr(_load, "_last", _load._Reading(0.0, 8, 0.0, 5))
    assert _load.free_cores(may_wait=False) == 1  # the last reading is too old
    assert _load.free_cores(may_wait=True) == free
    assert _load.free_cores(may_wait=False) == free
    assert now.seconds == pytest.approx(100 + _load.SHORTEST_WINDOW)


def test_a_real_busy_process_is_seen():
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            _load.free_cores(may_wait=True)
            time.sleep(0.4)
            assert _load.free_cores(may_wait=True) < max(2, os.cpu_count())
        finally:
            busy.kill()


class Spy(torch.nn.Linear):
    seen = set()  # noqa: RUF012

    def forward(self, X):
        self.seen.add(torch.get_num_threads())
        return super().forward(X)


def threads_during(function, *args):
    Spy.seen.clear()
    function(*args)
    return set(Spy.seen)


def test_serving_and_explaining_take_threads_by_their_size(idle, numbers, monkeypatch):
    X, y, _ = numbers
    model = PearRegressor(0, module=Spy, max_epochs=1).fit(X, y)
    assert threads_during(model.predict, X) == {1}
    assert threads_during(explain, model, X[:2], "grad") == {1}
    assert ALLOWED in threads_during(explain, model, X[:20], "shap")
    monkeypatch.setattr(_policy, "LARGE_PRODUCT", 1000)
    assert threads_during(model.predict, X) == {ALLOWED}
    assert counts() == {ALLOWED}


class SpyTeacher(LinearRegression):
    def fit(self, X, y, sample_weight=None):
        Spy.seen.update(counts())
        return super().fit(X, y, sample_weight)


def test_a_small_fit_runs_on_one_thread_from_end_to_end(idle, numbers):
    X, y, _ = numbers
    model = PearRegressor(module=Spy, teacher=SpyTeacher(), max_epochs=2)
    assert threads_during(model.fit, X, y) == {1}
    assert counts() == torch_counts() == {ALLOWED}


def test_a_large_table_gives_the_teacher_threads(idle, numbers, quick, monkeypatch):
    monkeypatch.setattr(_policy, "LARGE_TABLE", 100)
    model = PearRegressor(0, teacher=SpyTeacher(), **quick)
    assert threads_during(model.fit, *numbers[:2]) == {ALLOWED}


def test_a_large_step_gets_threads(idle, numbers, monkeypatch):
    monkeypatch.setattr(_policy, "LARGE_PRODUCT", 100)
    model = PearRegressor(0, module=Spy, teacher=None, max_epochs=1)
    assert ALLOWED in threads_during(model.fit, *numbers[:2])


@pytest.mark.parametrize("explainer", ["shap", "lime", "intgrad"])
def test_explanations_do_not_depend_on_the_load(explainer, idle, classifier, numbers, monkeypatch):
    rows = numbers[0][:12]
    on_several = explain(classifier, rows, explainer).values
    monkeypatch.setattr(_policy, "free_cores", lambda may_wait: 1)
    np.testing.assert_array_equal(explain(classifier, rows, explainer).values, on_several)
