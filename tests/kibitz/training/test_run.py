"""`kibitz train`, and the `TrainingJob` behind it."""

import json
import signal
import subprocess
import sys

import pytest
import torch

from kibitz import Advisor, KibitzError, ModelError
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.training.methods import TRAINING
from kibitz.models.manifest import ModelFiles
from kibitz.training.ppo.settings import PPOSettings
from kibitz.training.run import TrainingJob
from tests.support.factories import make_untrained_model
from tests.support.in_process_cli import invoke_kibitz
from tests.support.processes import KIBITZ_EXECUTABLE, run_command


def test_interrupted_run_resumes_and_exports_servable_model(tmp_path):
    bundled = ModelFiles.read(DOUDIZHU).manifest
    command = [
        "train",
        "doudizhu",
        "--settings",
        json.dumps({"environment_count": 64}),
        "--arena-deals",
        "20",
    ]
    checkpoint_path = tmp_path / "runs/doudizhu/checkpoint.pt"
    with subprocess.Popen(
        [KIBITZ_EXECUTABLE, *command], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any(line.startswith("minute") for line in process.stderr)
            with pytest.raises(KibitzError, match="another run is training"):
                invoke_kibitz(*command, cwd=tmp_path)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    decision_count = torch.load(checkpoint_path)["progress"]["decisions"]

    with pytest.raises(ModelError, match="differs in its seed"):
        invoke_kibitz(*command, "--seed", 1, cwd=tmp_path)
    result = invoke_kibitz(*command, "--minutes", 0.001, cwd=tmp_path)
    assert "Resuming from minute" in result.stderr
    assert f"Against {bundled.name}" in result.stdout
    assert not checkpoint_path.exists()

    model_directory = tmp_path / f"runs/doudizhu/{bundled.version + 1}"
    manifest = ModelFiles.read(DOUDIZHU, model_directory).manifest
    assert manifest.training[:-1] == bundled.training
    assert manifest.training[-1].decisions >= decision_count > 0
    assert manifest.curve[0]["decisions"] <= decision_count <= manifest.curve[-1]["decisions"]
    advisor = Advisor({"doudizhu": model_directory}, games=["doudizhu"])
    assert advisor.list_rules()[0].model_version == manifest.name


def test_run_with_explicit_start_is_not_resumed_without_it(tmp_path):
    def create_job(start):
        method, device = TRAINING.methods["self-play"], torch.device("cpu")
        return TrainingJob(DOUDIZHU, method, PPOSettings(), tmp_path, start=start, device=device, seed=0)

    create_job(make_untrained_model()).save_checkpoint()
    with pytest.raises(ModelError, match="differs in its parent"):
        create_job(None)


def test_train_command_reports_corrupt_checkpoint(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(b"not a checkpoint")
    with pytest.raises(ModelError, match=r"checkpoint\.pt is corrupt"):
        invoke_kibitz("train", "doudizhu", "--out", tmp_path)


def test_train_command_reports_unknown_device(tmp_path):
    with pytest.raises(KibitzError, match="'cuda:99'"):
        invoke_kibitz("train", "doudizhu", "--out", tmp_path, "--device", "cuda:99")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (("doudizhu", "--method", "maddpg"), "its methods are self-play, imitation, split-dqn"),
        (("holdem", "--method", "stats", "--data-dir", "data"), "takes no --data-dir"),
        (("holdem", "--teacher", "."), "--method self-play takes no --teacher"),
        (("go", "--architecture", "{}"), "--architecture needs --fresh"),
        (("doudizhu", "--settings", '{"tables": 64}'), "tables was renamed to environment_count"),
        (("go", "--settings", '{"imitates": false}'), "imitates was renamed to updates_expert"),
    ],
)
def test_train_command_rejects_invalid_options(tmp_path, arguments, expected_error):
    result = invoke_kibitz("train", *arguments, cwd=tmp_path)
    assert result.exit_code == 2
    assert expected_error in result.stderr


def test_cli_and_service_settings_do_not_import_torch():
    script = (
        "import sys, kibitz_services.cli.app, kibitz_services.runtime.settings; print('torch' in sys.modules)"
    )
    assert run_command(sys.executable, "-c", script).strip() == "False"
