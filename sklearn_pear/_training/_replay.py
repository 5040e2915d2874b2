"""Replays training steps as CUDA graphs.

A step of a small network launches hundreds of tiny kernels, and takes as long as launching them. A
graph records the forward and the backward pass once, and then launches them together. The optimiser
and the callbacks run as usual, since recording the optimiser too gains nothing.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from sklearn_pear._training._batches import Batch
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._responses import has_response
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import Network

WARM_UP = 2  # ordinary steps, which fill the caches and create cuBLAS's handles
# Past this, torch may solve an explainer's regressions with MAGMA, which waits for the device and
# so cannot be recorded. Such a step is too large to be bound by its launches anyway.
MOST_SOLVED_COLUMNS = 128
_CAPTURING = threading.Lock()  # a process may capture only one graph at a time

Step = dict[str, Tensor]  # the loss and the predictions, as in skorch


class Graph(Protocol):
    def capture(self, work: Callable[[], Step], generator: torch.Generator) -> Step:
        """Record what `work` asks of the device. Its tensors are filled only by a replay."""

    def replay(self) -> None:
        """Do that again on the same memory, with the next random numbers of the generator."""


class CudaGraph:
    def __init__(self) -> None:
        self.graph = torch.cuda.CUDAGraph()

    def capture(self, work: Callable[[], Step], generator: torch.Generator) -> Step:
        self.graph.register_generator_state(generator)
        # torch.cuda.graph() would synchronise the whole device, and break other threads' captures.
        stream = torch.cuda.Stream(generator.device)
        stream.wait_stream(torch.cuda.current_stream(generator.device))
        with _CAPTURING, torch.cuda.stream(stream):
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                return work()
            finally:
                self.graph.capture_end()

    def replay(self) -> None:
        self.graph.replay()


GRAPHS: dict[str, Callable[[], Graph]] = {"cuda": CudaGraph}  # by the type of the device


def can_replay(module: nn.Module, criterion: ConsensusLoss, n_columns: int) -> bool:
    """A user's module or explainer may branch on its data, which a graph cannot."""
    if not isinstance(module, Network) or module.device.type not in GRAPHS:
        return False
    if not criterion._weight:
        return True
    explainers = criterion.explainers.values()
    solves = any(
        isinstance(each, Lime) or (isinstance(each, Shap) and each.method == "kernel")
        for each in explainers
    )
    return all(map(has_response, explainers)) and (not solves or n_columns <= MOST_SOLVED_COLUMNS)


@dataclass(frozen=True)
class _Recording:
    """A graph, and the tensors that it reads and writes."""

    graph: Graph
    inputs: tuple[Tensor, Tensor]
    step: Step
    terms: tuple[Tensor, Tensor]
    gradients: list[Tensor | None]


class Replay:
    """The graphs of one run of training: one for each kind of step that recurs."""

    def __init__(self, module: nn.Module, criterion: ConsensusLoss) -> None:
        self.module = module
        self.criterion = criterion
        self.n_seen = Counter[Hashable]()
        self.recordings: dict[Hashable, _Recording] = {}

    def take_step(self, ordinary_step: Callable[[Batch], Step], batch: Batch) -> Step:
        """What `ordinary_step` gives, with the same gradients and the same `terms_`."""
        key = self._key(batch)
        self.n_seen[key] += 1
        if self.n_seen[key] <= WARM_UP:
            # A loss that kept its autograd graph alive would tie the next capture to this stream.
            return _detached(ordinary_step(batch))
        if key not in self.recordings:
            self.recordings[key] = self._record(ordinary_step, batch)
        recording = self.recordings[key]
        for recorded, new in zip(recording.inputs, batch.for_loss or batch, strict=True):
            recorded.copy_(new)
        recording.graph.replay()
        for weight, gradient in zip(self.module.parameters(), recording.gradients, strict=True):
            weight.grad = gradient
        # The next replay overwrites these, and a callback may keep them.
        task_loss, consensus = recording.terms
        self.criterion.terms_ = task_loss.clone(), consensus.clone()
        return {name: value.clone() for name, value in recording.step.items()}

    def _key(self, batch: Batch) -> Hashable:
        """Whatever Python reads during a step is fixed in its graph, and so is each address."""
        X, _ = batch.for_loss or batch
        tensors = *self.module.parameters(), *self.module.buffers()
        weights = tuple((each.data_ptr(), each.requires_grad) for each in tensors)
        return X.shape, len(batch[0]), self.criterion._weight, self.criterion.consensus_mu, weights

    def _record(self, ordinary_step: Callable[[Batch], Step], batch: Batch) -> _Recording:
        """skorch has just set the gradients to None, so the graph writes them and does not add."""
        X, y = (each.clone() for each in batch.for_loss or batch)
        recorded = Batch((X[: len(batch[0])], y[: len(batch[0])]))
        recorded.for_loss = X, y
        graph = GRAPHS[X.device.type]()
        step = graph.capture(lambda: ordinary_step(recorded), self.criterion._generator(X.device))
        gradients = [weight.grad for weight in self.module.parameters()]
        return _Recording(graph, (X, y), _detached(step), self.criterion.terms_, gradients)


def _detached(step: Step) -> Step:
    return {name: value.detach() for name, value in step.items()}
