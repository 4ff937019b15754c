"""Hold'em's training methods."""

from kibitz.games.holdem.game import HOLDEM
from kibitz.games.holdem.training.maddpg import MaddpgLearner
from kibitz.games.holdem.training.settings import (
    DEFAULT_ARCHITECTURE,
    PPO_DEFAULTS,
    STATS_FINE_TUNING_SETTINGS,
    MaddpgSettings,
)
from kibitz.games.holdem.training.stats_finetuning import StatsFineTuner
from kibitz.training.methods import GameTraining, TrainingMethod
from kibitz.training.ppo.methods import (
    PolicyValueFamily,
    create_continuous_training_method,
    create_self_play_method,
)

_SELF_PLAY_METHOD = create_self_play_method(
    HOLDEM,
    architecture=DEFAULT_ARCHITECTURE,
    fine_tuning_defaults=PPO_DEFAULTS,
    from_scratch_defaults={
        **PPO_DEFAULTS,
        "initial_learning_rate": 1.2e-3,
        "initial_entropy_coefficient": 0.06,
        "prior_weight": 1,
        "weight_averaging_fraction": 0.4,
    },
    # On a GPU, a step's duration barely depends on the batch size, so each rollout is one batch.
    gpu_defaults={"environment_count": 2560, "batch_size": 131072},
)

_MADDPG_METHOD = TrainingMethod(
    network_family=PolicyValueFamily(HOLDEM),
    create_learner=MaddpgLearner,
    get_default_settings=lambda _options: MaddpgSettings(),
    default_architecture=DEFAULT_ARCHITECTURE,
    needs_dataset=lambda settings: settings.recorded_hand_count > 0,
)

_STATS_FINE_TUNING_METHOD = TrainingMethod(
    network_family=PolicyValueFamily(HOLDEM),
    create_learner=StatsFineTuner,
    get_default_settings=lambda _options: STATS_FINE_TUNING_SETTINGS,
    default_architecture=DEFAULT_ARCHITECTURE,
)

TRAINING = GameTraining(
    methods={"self-play": _SELF_PLAY_METHOD, "maddpg": _MADDPG_METHOD, "stats": _STATS_FINE_TUNING_METHOD},
    trainer=create_continuous_training_method(HOLDEM, PPO_DEFAULTS | {"initial_learning_rate": 2e-4}),
)
