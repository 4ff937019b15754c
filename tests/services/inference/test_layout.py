import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from kibitz.games.go.kernels.features import PLANE_COUNT
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture
from kibitz.models.manifest import ModelFiles
from kibitz_services.inference.layout import list_triton_models
from kibitz_services.runtime.settings import Settings


def list_configs(game_name, architecture=None, **settings):
    """Return the file key and the parsed configuration of each Triton model of a bundled model."""
    manifest = ModelFiles.read(GAMES[game_name]).manifest
    manifest.architecture = architecture or manifest.architecture
    models = list_triton_models(GAMES[game_name], manifest, Settings(**settings))
    return [(model.file_key, text_format.Parse(model.config, ModelConfig())) for model in models]


def is_on_gpu(config):
    return config.instance_group[0].kind == ModelInstanceGroup.KIND_GPU


def test_gpu_runs_a_board_network_only_in_fixed_and_warmed_up_shapes():
    configs = list_configs("go", triton_device="gpu")
    expected_shapes = [[rows, size, size, PLANE_COUNT] for size in (9, 13, 19) for rows in (8, 64)]
    assert [(key, is_on_gpu(config)) for key, config in configs] == [
        *[("board", True)] * len(expected_shapes),
        *[(key, False) for key in ("board_int8", "expert", "gate")],
    ]
    for (_, config), expected_shape in zip(configs, expected_shapes, strict=False):
        (warm_up,) = config.model_warmup
        assert list(config.input[0].dims) == list(warm_up.inputs["planes"].dims) == expected_shape
        assert config.max_batch_size == 0


@pytest.mark.parametrize("settings", [{}, {"triton_device": "gpu", "triton_board_sizes": []}])
def test_board_networks_stay_on_the_cpu_without_fixed_shapes(settings):
    assert [is_on_gpu(config) for _, config in list_configs("go", **settings)] == [False] * 3


@pytest.mark.parametrize(("kind", "expected_on_gpu"), [("residual", True), ("dqn", True), ("cnn", False)])
def test_gpu_runs_a_card_network_unless_it_is_convolutional(kind, expected_on_gpu):
    configs = list_configs("doudizhu", Architecture(kind=kind), triton_device="gpu")
    assert {is_on_gpu(config) for _, config in configs} == {expected_on_gpu}
