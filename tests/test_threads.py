import inspect
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_pear import PearRegressor, explain
from sklearn_pear._threads import LARGE_EXPLANATION, one_thread
from sklearn_pear._training import _net, _teacher

ALLOWED = 3


def counts():
    """Of every pool that threadpoolctl sees, and of the OpenMP and the MKL inside torch."""
    lines = torch.__config__.parallel_info().splitlines()
    in_torch = {int(line.split(":")[-1]) for line in lines if "get_max_threads" in line}
    return in_torch | {pool["num_threads"] for pool in threadpool_info()}


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    with threadpool_limits(ALLOWED):
        torch.set_num_threads(ALLOWED)
        yield
        torch.set_num_threads(before)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_limit_is_undone_after_an_error(error):
    before = counts()
    with pytest.raises(error), one_thread():
        assert counts() == {1}
        raise error
    assert counts() == before
    assert torch.get_num_threads() == ALLOWED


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

    before = counts()
    with ThreadPoolExecutor(1) as pool:
        with one_thread():
            result = pool.submit(second)
            entered.wait(30)
        first_left.set()
        assert result.result() == (ALLOWED, {1}, ALLOWED)
    assert counts() == before


class Spy(torch.nn.Linear):
    seen = set()  # noqa: RUF012

    def forward(self, X):
        self.seen.add(torch.get_num_threads())
        return super().forward(X)


class SpyTeacher(LinearRegression):
    def fit(self, X, y, sample_weight=None):
        Spy.seen.add(max(counts()))
        return super().fit(X, y, sample_weight)


def threads_during(function, *args):
    Spy.seen.clear()
    function(*args)
    return set(Spy.seen)


def test_predict_takes_one_thread_and_explanations_go_by_their_size(numbers):
    X, y, _ = numbers
    model = PearRegressor(0, module=Spy, max_epochs=1).fit(X, y)
    assert threads_during(model.predict, np.tile(X, (100, 1))) == {1}
    assert threads_during(explain, model, X[:20], "grad") == {1}
    assert threads_during(explain, model, X[:LARGE_EXPLANATION], "grad") == {ALLOWED}


def test_a_small_fit_runs_on_one_thread_from_end_to_end(numbers):
    model = PearRegressor(module=Spy, teacher=SpyTeacher(), keep_effects=[0], max_epochs=2)
    before = counts()
    assert threads_during(model.fit, *numbers[:2]) == {1}
    assert counts() == before


def test_a_large_table_gives_the_teacher_threads(numbers, quick, monkeypatch):
    monkeypatch.setattr(_teacher, "LARGE_TABLE", 100)
    model = PearRegressor(0, teacher=SpyTeacher(), **quick)
    assert threads_during(model.fit, *numbers[:2]) == {ALLOWED}


def test_a_large_step_gets_threads(numbers, monkeypatch):
    monkeypatch.setattr(_net, "LARGE_STEP", 100)
    model = PearRegressor(0, module=Spy, teacher=None, max_epochs=1)
    assert ALLOWED in threads_during(model.fit, *numbers[:2])


@pytest.mark.skipif(sys.platform != "linux", reason="only there is forking safe at all")
def test_predict_works_in_a_forked_child():
    program = """
        import os, signal, numpy as np, torch
        from sklearn_pear import PearRegressor
        X = np.random.default_rng(0).normal(size=(20_000, 3))
        model = PearRegressor(0, teacher=None, max_epochs=1).fit(X[:200], X[:200, 0])
        expected = model.predict(X)
        for prepare in (torch.get_num_threads, lambda: torch.set_num_threads(2)):
            prepare()
            torch.ones(500, 500) @ torch.ones(500, 500)  # starts the threads that a child lacks
            if not (pid := os.fork()):
                signal.alarm(30)
                os._exit(int((model.predict(X) != expected).any()))
            print(os.waitpid(pid, 0)[1])
    """
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    command = [sys.executable, "-W", "ignore", "-c", inspect.cleandoc(program)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", "0"]
