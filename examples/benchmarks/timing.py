"""Runs timing_worker.py in processes of their own, since thread settings are read at the start."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Worker(subprocess.Popen):
    def __init__(self, data: Path, one_thread: bool, checkout: Path = HERE.parent.parent) -> None:
        environment = {k: v for k, v in os.environ.items() if k not in THREAD_VARIABLES}
        environment["PYTHONPATH"] = str(checkout.resolve())
        if one_thread:
            environment |= dict.fromkeys(THREAD_VARIABLES, "1")
        command = [sys.executable, str(HERE / "timing_worker.py"), str(data)]
        pipe = subprocess.PIPE
        super().__init__(command, env=environment, stdin=pipe, stdout=pipe, text=True)

    def start(self, job: str, *arguments: Any) -> None:
        print(json.dumps([job, *arguments]), file=self.stdin, flush=True)

    def result(self) -> dict[str, Any]:
        line = self.stdout.readline()
        if not line:
            raise SystemExit("The worker failed; its error is above.")
        return json.loads(line)

    def ask(self, job: str, *arguments: Any) -> dict[str, Any]:
        self.start(job, *arguments)
        return self.result()


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
