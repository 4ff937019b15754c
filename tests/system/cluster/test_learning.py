"""The training loop on the cluster: recorded games, a candidate, its evaluation and its promotion."""

import json
import math
import sys
from types import SimpleNamespace

import pytest

from kibitz import Client, Level
from kibitz.adapters.onnx_runtime import open_model
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.storage import registry
from kibitz.training.evaluation import arena
from kibitz.training.evaluation.players import create_network_player
from tests.support.doudizhu_positions import make_example_view
from tests.support.factories import make_scaled_model, make_untrained_model
from tests.support.inference import make_deterministic_request
from tests.support.load import BackgroundLoad
from tests.support.waiting import wait_until
from tools.local_cluster.process import allocate_port
from tools.local_cluster.services import run_processes

GAME_COUNT = 250
TRAINER_SETTINGS = {
    "self_play": False,
    "new_games": GAME_COUNT,
    "rounds": 24,
    "games_per_round": 128,
    "arena_deals": 150,
    "lease_seconds": 12,
    "checkpoint_seconds": 0,
    "learner": {"batch_size": 1024, "initial_learning_rate": 4e-3, "warmup_iterations": 1},
}
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


def record_games(deployment, gateway_address, game_name, game_count, **config):
    """Play and record `game_count` games, and assert that the live model made every decision."""
    config |= {"game_name": game_name, "max_games": game_count, "budget_ms": 10_000}
    with BackgroundLoad(gateway_address, **config) as load:
        wait_until(lambda: load.stats.recorded_game_count == game_count, 0.1)
    deployment.wait_for_game_count(game_name, game_count)
    assert load.stats.model_counts.keys() == {deployment.registry.get_deployment(game_name).live}


@pytest.fixture(scope="module")
def cluster(deployment):
    """Running services, whose dataset has GAME_COUNT DouDizhu games of an untrained live model."""
    untrained_version = deployment.registry.add_model(make_untrained_model())
    assert deployment.registry.promote_model(untrained_version).live == untrained_version
    *other_services, gateway = map(deployment.create_service, ("inference", "search", "collector", "gateway"))
    with run_processes(*other_services, gateway), Client(gateway.address) as client:
        deployment.wait_for_live_models()
        config = {"table_count": GAME_COUNT, "batch_size": GAME_COUNT // 2, "level": Level.NOVICE}
        record_games(deployment, gateway.address, "doudizhu", GAME_COUNT, **config)
        yield SimpleNamespace(untrained_version=untrained_version, client=client, address=gateway.address)


def create_trainer(deployment, program=None, **overrides):
    settings_json = json.dumps(TRAINER_SETTINGS | overrides)
    return deployment.create_service(
        "trainer", program=program, KIBITZ_TRAINER=settings_json, KIBITZ_LOG_LEVEL="debug"
    )


def wait_for_evaluations(trainer, count):
    """Return each candidate's version and outcome, once `count` are evaluated or `trainer` has exited."""
    message = "candidate evaluated"
    wait_until(lambda: len(trainer.get_log_records(message)) >= count or not trainer.is_running, 0.2)
    return [(record["version"], record["outcome"]) for record in trainer.get_log_records(message)]


def assert_outcome_matches_result(deployment, version, outcome, parent_version, deal_count):
    """A match on so few random deals can have any outcome, so check it against the stored result."""
    (result,) = deployment.registry.get_evaluation_results(version)
    gain, margin = result.points, result.points_margin
    assert (result.opponent, result.deals) == (parent_version, deal_count)
    assert outcome == ("promoted" if gain > margin else "worse" if gain < -margin else "no better")
    live_version = deployment.registry.get_deployment(version.partition("/")[0]).live
    assert live_version == (version if outcome == "promoted" else parent_version)


def test_standby_trainer_resumes_the_cycle_and_promotes_only_a_better_model(deployment, cluster, monkeypatch):
    trainers = [create_trainer(deployment), create_trainer(deployment)]
    with run_processes(*trainers):
        (leader,) = wait_until(
            lambda: [
                trainer for trainer in trainers if len(trainer.get_log_records("iteration finished")) >= 2
            ]
        )
        (standby,) = set(trainers) - {leader}
        leader.kill()
        assert not standby.get_log_records("iteration finished")

        ((version, outcome),) = wait_for_evaluations(standby, 1)
        assert outcome == "promoted"
        assert standby.get_log_records("resuming from checkpoint")[0]["round"] >= 1
        assert not standby.get_log_records("training cycle started")
        request = make_deterministic_request(make_example_view(), level=Level.STRONG)
        wait_until(lambda: cluster.client.decide(request).model_version == version, 0.1)

        trained_files = deployment.registry.read_model_files(version)
        models = (open_model(DOUDIZHU, files) for files in (trained_files, make_untrained_model()))
        *_, stats = arena.play_match(DOUDIZHU, *map(create_network_player, models), deal_count=150, seed=0)
        assert stats.points.mean > stats.points.margin

        # Without validation in this process, the corrupt model reaches the trainer.
        monkeypatch.setattr(registry, "load_and_validate_model", lambda *_: None)
        worse_version, corrupt_version = (
            deployment.registry.add_model(make_scaled_model(factor, trained_files), candidate=True)
            for factor in (-1, math.nan)
        )
        assert wait_for_evaluations(standby, 3)[1:] == [
            (worse_version, "worse"),
            (corrupt_version, "corrupt"),
        ]
        assert cluster.client.decide(request).model_version == version
        assert standby.stop() == 0


def test_trainer_runs_two_ranks_under_torchrun(deployment, cluster):
    deployment.registry.promote_model(cluster.untrained_version)
    with deployment.database.begin_write() as connection:
        connection.exec_driver_sql("DELETE FROM trainers")
    program = (*TORCHRUN, f"--master-port={allocate_port()}", "-m", "kibitz_services")
    trainer = create_trainer(deployment, program)
    with run_processes(trainer):
        ((version, outcome),) = wait_for_evaluations(trainer, 1)
        iteration_records = trainer.get_log_records("iteration finished")
    assert outcome == "promoted"
    rank_zero_decision_count = sum(record["decisions"] for record in iteration_records)
    assert deployment.registry.get_manifest(version).training[-1].decisions == 2 * rank_zero_decision_count
    assert len(trainer.get_log_records("stopped")) == 2


def test_holdem_trainer_evaluates_a_candidate_from_recorded_hands(deployment, cluster):
    record_games(deployment, cluster.address, "holdem", 200, table_count=50, batch_size=50)
    parent_version = deployment.registry.get_deployment("holdem").live
    trainer = create_trainer(
        deployment, game="holdem", new_games=200, rounds=5, self_play=True, learner={"environment_count": 32}
    )
    with run_processes(trainer):
        ((version, outcome),) = wait_for_evaluations(trainer, 1)
    assert_outcome_matches_result(
        deployment, version, outcome, parent_version, TRAINER_SETTINGS["arena_deals"]
    )


def test_go_trainer_evaluates_a_candidate_from_recorded_games(deployment, cluster):
    config = {"table_count": 20, "batch_size": 20, "table_options": {"size": 7}, "level": Level.STRONG}
    record_games(deployment, cluster.address, "go", 20, **config)
    parent_version = deployment.registry.get_deployment("go").live
    go_settings = {
        "arena_board_size": 5,
        "self_play_games_by_size": {5: 2},
        "steps_per_iteration": 2,
        "batch_size": 16,
    }
    trainer = create_trainer(
        deployment, game="go", new_games=20, rounds=2, self_play=True, go=go_settings, arena_deals=30
    )
    with run_processes(trainer):
        ((version, outcome),) = wait_for_evaluations(trainer, 1)
        assert trainer.stop() == 0
    assert_outcome_matches_result(deployment, version, outcome, parent_version, deal_count=30)
    assert deployment.registry.get_manifest(version).training[-1].command == "kibitz service trainer"
