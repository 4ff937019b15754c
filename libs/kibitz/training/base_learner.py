"""The base class of all learners: optimizers, learning rate schedule, weight averaging and checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from kibitz.training import distributed
from kibitz.training.network_family import TrainableNetworks
from kibitz.training.optim.muon import Muon
from kibitz.training.optim.whitening import Whitener
from kibitz.training.settings import BaseLearnerSettings
from kibitz.v1.dataset_pb2 import StoredGame

Metrics = dict[str, float]
"""The statistics of one iteration. `decisions` is its sample count. The keys are stored in manifests."""

_OUTPUT_HEAD_NAMES = ("belief", "outcome")


class GameSampler(Protocol):
    """A source of recorded games. A game's number identifies it among those of all tenants."""

    def __call__(self, count: int, rng: np.random.Generator) -> Mapping[int, StoredGame]:
        """Sample up to `count` games, and return them by number."""
        ...

    def find_untrainable_games(self, numbers: Collection[int]) -> set[int]:
        """Return those of `numbers` that were erased, or opted out of training, after they were sampled.

        A learner that keeps games between iterations passes all of them before each one, and drops these.
        """
        ...


class ThreadCounts(NamedTuple):
    """How a learner divides its cores."""

    executor: int
    """The size of the executor that `run_iteration` is given."""
    intra_op: int
    """The argument of `torch.set_num_threads`."""


class PastVersion(NamedTuple):
    """A frozen copy of a learner's networks."""

    networks: TrainableNetworks
    decision_count: int
    """The number of decisions that the learner had trained on."""


def interpolate(initial: float, final: float, progress: float) -> float:
    """Return the value of a linear schedule at `progress`, from 0 to 1."""
    return (1 - progress) * initial + progress * final


class BaseLearner[N: TrainableNetworks, S: BaseLearnerSettings](ABC):
    """Trains `networks` in place, one iteration at a time."""

    def __init__(
        self,
        networks: N,
        settings: S,
        device: torch.device,
        seed: int,
        *,
        trainable_modules: Sequence[nn.Module],
        auxiliary_modules: Sequence[nn.Module] = (),
    ) -> None:
        """`trainable_modules` are parts of `networks`. `auxiliary_modules` are trained, but not exported."""
        self.networks, self.settings, self.device = networks.to(device), settings, device
        self.rng = np.random.default_rng(seed)
        self._auxiliary_modules = nn.ModuleList(auxiliary_modules).to(device)
        self._optimizers_by_module = {
            module: self._create_optimizers(module) for module in (*trainable_modules, *auxiliary_modules)
        }
        self._optimizers = [
            optimizer for optimizers in self._optimizers_by_module.values() for optimizer in optimizers
        ]
        self._iteration_count = 0
        self._averaged_weights: dict[str, Tensor] = {}
        self._averaged_iteration_count = 0

    @abstractmethod
    def run_iteration(self, progress: float, executor: Executor) -> Metrics:
        """Collect samples and take gradient steps. `progress` is the fraction of the run that is complete."""

    def allocate_threads(self, thread_count: int) -> ThreadCounts:
        """Divide `thread_count` cores between the executor and torch's own operators."""
        return ThreadCounts(executor=1, intra_op=thread_count)

    def drop_untrainable_games(self) -> None:
        """Drop the games that `GameSampler.find_untrainable_games` reports, if the learner keeps any."""
        return

    def get_past_versions(self) -> list[PastVersion]:
        """Return the earlier versions of the networks that the learner trains against, oldest first."""
        return []

    def finalize_weights(self) -> bool:
        """Prepare the networks for export, by applying any weight average. Returns whether they changed."""
        if not self._averaged_iteration_count:
            return False
        self.networks.load_state_dict(self._averaged_weights)
        self._averaged_weights, self._averaged_iteration_count = {}, 0
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return the learner's part of a checkpoint. The keys are a stored format."""
        return {
            "networks": self.networks.state_dict(),
            "more": self._auxiliary_modules.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "rounds": self._iteration_count,
            "mean": (self._averaged_weights, self._averaged_iteration_count),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.networks.load_state_dict(state["networks"])
        self._auxiliary_modules.load_state_dict(state["more"])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self._iteration_count, self.rng.bit_generator.state = state["rounds"], state["rng"]
        self._averaged_weights, self._averaged_iteration_count = state["mean"]

    def _create_optimizers(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        """Return Muon for the hidden weight matrices, and AdamW for the biases and the output heads."""
        hidden_matrices: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for name, parameter in module.named_parameters():
            is_hidden_matrix = parameter.ndim > 1 and not name.startswith(_OUTPUT_HEAD_NAMES)
            (hidden_matrices if is_hidden_matrix else other_parameters).append(parameter)
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        whiteners = {layer.weight: Whitener(layer) for layer in layers if self.settings.whiten_inputs}
        return [
            Muon(hidden_matrices, self.settings.weight_decay, whiteners),
            torch.optim.AdamW(other_parameters, weight_decay=0, fused=True),
        ]

    def _update_weight_average(self) -> None:
        self._averaged_iteration_count += 1
        for name, weights in self.networks.state_dict().items():
            current = weights.to("cpu", torch.float32, copy=True)
            average = self._averaged_weights.get(name, current)
            self._averaged_weights[name] = average.lerp(current, 1 / self._averaged_iteration_count)

    def _begin_iteration(self, progress: float, learning_rate_scale: float = 1) -> None:
        """Count the iteration, update the weight average, and set the learning rate for `progress`."""
        settings = self.settings
        self._iteration_count += 1
        if progress > 1 - settings.weight_averaging_fraction:
            self._update_weight_average()
        learning_rate = interpolate(settings.initial_learning_rate, settings.final_learning_rate, progress)
        warmup_factor = min(1, self._iteration_count / settings.warmup_iterations)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate_scale * learning_rate * warmup_factor

    def _get_entropy_coefficient(self, progress: float) -> float:
        settings = self.settings
        fraction = progress**settings.entropy_decay_exponent
        return interpolate(settings.initial_entropy_coefficient, settings.final_entropy_coefficient, fraction)

    def _step_optimizers(self, loss: Tensor, module: nn.Module) -> None:
        """Backpropagate `loss`, average the gradients of `module` over all ranks, and step its optimizers."""
        torch.autograd.backward(loss)
        gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
        distributed.all_reduce_mean(gradients)
        for optimizer in self._optimizers_by_module[module]:
            optimizer.step()
            optimizer.zero_grad()
