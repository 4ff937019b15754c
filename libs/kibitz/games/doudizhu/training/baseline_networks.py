"""The trainable networks of DouDizhu's imitation and DQN baselines."""

import torch

from kibitz.games.doudizhu.baselines import IMITATION_KINDS
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.baseline_actions import KICKER_ACTION_COUNT
from kibitz.games.doudizhu.training.dqn_networks import DqnNetwork
from kibitz.games.doudizhu.training.imitation_networks import ImitationNetwork
from kibitz.models.architecture import Architecture
from kibitz.models.registry import get_signatures
from kibitz.training.network_family import (
    ExampleInput,
    ExportSpec,
    NetworkFamily,
    TrainableNetworks,
    make_example_features,
)


class BaselineNetworks(TrainableNetworks):
    """A baseline has only a policy network."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        is_imitation = architecture.kind in IMITATION_KINDS
        self.policy = ImitationNetwork(architecture) if is_imitation else DqnNetwork(architecture)


class BaselineNetworkFamily(NetworkFamily[BaselineNetworks]):
    """The baselines of the given `kinds`."""

    def __init__(self, kinds: tuple[str, ...]) -> None:
        self.kinds = kinds

    def create_networks(self, architecture: Architecture) -> BaselineNetworks:
        return BaselineNetworks(architecture)

    def get_export_specs(self, architecture: Architecture) -> dict[str, ExportSpec]:
        _, view_shape = get_signatures(DOUDIZHU, architecture)["policy"].inputs["views"]
        inputs = [
            ExampleInput(make_example_features(2, *view_shape).to(torch.int8), {0: "view_count"}),
            ExampleInput(torch.tensor([0, 1, 1]), {0: "move_count"}),
            ExampleInput(torch.tensor([0, 0, 1]), {0: "move_count"}),
            ExampleInput(make_example_features(3, KICKER_ACTION_COUNT), {0: "move_count"}),
        ]
        return {"policy": ExportSpec(inputs)}
