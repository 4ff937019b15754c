"""DouDizhu's training methods."""

from kibitz.games.doudizhu.baselines import DQN_KINDS, IMITATION_KINDS
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.training.baseline_networks import BaselineNetworkFamily
from kibitz.games.doudizhu.training.dqn import DqnLearner
from kibitz.games.doudizhu.training.imitation import ImitationLearner
from kibitz.games.doudizhu.training.scripted_bidders import create_scripted_bidders
from kibitz.games.doudizhu.training.settings import (
    DQN_ARCHITECTURE,
    IMITATION_ARCHITECTURE,
    UNSHAPED_DQN_SETTINGS,
    DqnSettings,
    ImitationSettings,
)
from kibitz.training.methods import GameTraining, RunOptions, TrainingMethod
from kibitz.training.ppo.methods import (
    create_continuous_training_method,
    create_distillation_method,
    create_self_play_method,
)
from kibitz.training.ppo.tensor_game import TensorGame

BASELINE_ARENA_DEAL_COUNT = 300

TENSOR_GAME = TensorGame(
    DOUDIZHU, create_scripted_bidders(), cuda_class="kibitz.games.doudizhu.training.cuda_game:CudaDoudizhu"
)

_SELF_PLAY = create_self_play_method(
    TENSOR_GAME,
    fine_tuning_defaults={
        "environment_count": 4096,
        "batch_size": 16384,
        "initial_learning_rate": 6e-4,
        "warmup_iterations": 10,
        "whiten_inputs": True,
        "initial_entropy_coefficient": 0.014,
        "final_entropy_coefficient": 0.006,
        "min_keep_probability": 0.25,
    },
    from_scratch_defaults={"initial_learning_rate": 1.1e-3, "initial_entropy_coefficient": 0.035},
    # On a GPU, a step's duration barely depends on the batch size, so a batch is a rollout worker's
    # whole rollout.
    gpu_defaults={"environment_count": 8192, "batch_size": 131072},
)

_IMITATION = TrainingMethod(
    network_family=BaselineNetworkFamily(IMITATION_KINDS),
    create_learner=ImitationLearner,
    get_default_settings=lambda _options: ImitationSettings(),
    default_architecture=IMITATION_ARCHITECTURE,
    needs_dataset=lambda _settings: True,
    has_bundled_model=False,
    arena_deal_count=BASELINE_ARENA_DEAL_COUNT,
)


def _get_dqn_settings(options: RunOptions) -> DqnSettings:
    return UNSHAPED_DQN_SETTINGS if options.architecture.kind == "dqn" else DqnSettings()


_DQN = TrainingMethod(
    network_family=BaselineNetworkFamily(DQN_KINDS),
    create_learner=DqnLearner,
    get_default_settings=_get_dqn_settings,
    default_architecture=DQN_ARCHITECTURE,
    needs_dataset=lambda settings: settings.main_reward_weight > 0,
    has_bundled_model=False,
    arena_deal_count=BASELINE_ARENA_DEAL_COUNT,
)

TRAINING = GameTraining(
    methods={
        "self-play": _SELF_PLAY,
        "imitation": _IMITATION,
        "split-dqn": _DQN,
        "distill": create_distillation_method(TENSOR_GAME),
    },
    trainer=create_continuous_training_method(TENSOR_GAME),
)
