"""Decisions, model changes and recording on a cluster with two search replicas."""

import contextlib
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client import REGISTRY

from kibitz import Advisor, Client, GoView, Level, RemoteError, ReviewRequest, Source
from kibitz.adapters.grpc_channels import Endpoint
from kibitz.adapters.kafka import KafkaSink, Message
from kibitz.adapters.onnx_runtime import OnnxRuntime, open_model
from kibitz.adapters.triton import TritonClient, get_triton_model_names
from kibitz.adapters.triton_shapes import FixedShape
from kibitz.games.go.katago.export.importer import import_network
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture
from kibitz.models.registry import create_model
from kibitz.records.samples import extract_samples
from kibitz.records.validation import validate_record
from kibitz_services.runtime.placement_settings import PlacementSettings
from kibitz_services.search.model_loader import HybridModelLoader
from tests.support.doudizhu_positions import iterate_random_turns, make_example_view
from tests.support.factories import (
    make_doudizhu_event,
    make_doudizhu_record,
    make_scaled_model,
    make_untrained_model,
)
from tests.support.holdem_positions import play_random_hand
from tests.support.inference import make_deterministic_request, make_random_states
from tests.support.katago_files import KATAGO_VIEWS, write_network_file
from tests.support.load import BackgroundLoad
from tests.support.processes import run_command, run_kibitz
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until
from tools.local_cluster import fetch
from tools.local_cluster.process import http_get
from tools.local_cluster.services import run_processes
from tools.manifests.files import REPOSITORY_ROOT

# One model then runs in both places, and no local fallback hides a failed Triton call.
PLACEMENT = {"KIBITZ_PLACEMENT": json.dumps({"networks": {"holdem/policy": "triton"}, "max_fallback_mb": 0})}
FIXED_SHAPES = {"KIBITZ_TRITON_BOARD_SIZES": "[9]", "KIBITZ_TRITON_BATCH_SIZES": "[3]"}


@pytest.fixture(scope="module")
def cluster(deployment):
    services = {
        "inference": deployment.create_service("inference", **FIXED_SHAPES),
        "first_search": deployment.create_service("search", 0, **PLACEMENT),
        "second_search": deployment.create_service("search", 1, **PLACEMENT),
        "collector": deployment.create_service("collector", KIBITZ_DECISION_LOG_HOURS="0.002"),
        "gateway": deployment.create_service("gateway"),
    }
    with run_processes(*services.values()):
        deployment.wait_for_live_models()
        yield SimpleNamespace(**services)
        assert {name: service.stop() for name, service in services.items()} == dict.fromkeys(services, 0)


@pytest.fixture
def client(cluster):
    with Client(cluster.gateway.address) as client:
        request = make_deterministic_request(make_example_view())
        wait_until(lambda: client.decide(request).source == Source.SEARCH)
        yield client


def find_game(client, game_id):
    """Return the stored game `game_id`, or None."""
    try:
        return client.get_game(game_id)
    except RemoteError as error:
        if error.code != "NOT_FOUND":
            raise


def wait_for_game(client, game_id):
    return wait_until(lambda: find_game(client, game_id), 0.05)


def decide_with_requested_model(client, request):
    """Retry until `request.model` answers. A replica that has not loaded it yet uses the live model."""
    return wait_until(
        lambda: (answer := client.decide(request)).model_version == request.model and answer, 0.1
    )


def summarize_answer(answer):
    return answer.move, answer.source, answer.model_version


def summarize_candidate(candidate):
    return candidate.move, candidate.probability, candidate.value


@pytest.mark.parametrize("level", Level)
def test_standalone_server_and_cluster_match_the_library(client, server, advisor, level):
    views = [table.view() for table in iterate_random_turns(1, seed=level)]
    views += [sample.view for sample in extract_samples(validate_record(play_random_hand(level)))]
    requests = [
        make_deterministic_request(view, level=level, effort=4, seed=7, candidate_count=5) for view in views
    ]
    expected_answers = [advisor.decide(request) for request in requests]
    with Client(server.grpc_target) as standalone_client:
        standalone_answers = list(map(standalone_client.decide, requests))
    for answers in (standalone_answers, map(client.decide, requests), client.batch_decide(requests)):
        for answer, expected in zip(answers, expected_answers, strict=True):
            assert summarize_answer(answer) == summarize_answer(expected)
            assert list(map(summarize_candidate, answer.candidates)) == [
                pytest.approx(summarize_candidate(candidate), abs=1e-3) for candidate in expected.candidates
            ]


def test_go_batch_in_fixed_and_dynamic_shapes_matches_the_library(deployment, client, advisor, triton):
    views = [GoView(size=9, moves=["E5", "C3"]), GoView(size=19, handicap=4), GoView(size=9, moves=["G7"])]
    requests = [make_deterministic_request(view, candidate_count=3) for view in views]
    for answer, expected in zip(client.batch_decide(requests), map(advisor.decide, requests), strict=True):
        assert summarize_answer(answer) == (expected.move, Source.SEARCH, expected.model_version)
        assert answer.candidates[0].value == pytest.approx(expected.candidates[0].value, abs=0.02)
    base_name = get_triton_model_names(deployment.registry.get_manifest(answer.model_version))["board"]
    for name in (base_name, FixedShape(board_size=9, batch_size=3).format_model_name(base_name)):
        statistics = json.loads(http_get(triton.http_port, f"/v2/models/{name}/stats"))["model_stats"][0]
        assert statistics["inference_stats"]["success"]["count"] > 1


def test_doudizhu_networks_on_triton_match_onnx_runtime(deployment, cluster, triton, model):
    game, files = GAMES["doudizhu"], deployment.registry.read_model_files(model.name)
    settings = PlacementSettings(networks={"doudizhu/*": "triton"}, max_fallback_mb=0)
    loader = HybridModelLoader(deployment.registry, TritonClient(Endpoint(triton.address)), settings, 0)
    runtime = OnnxRuntime(game, files.manifest.architecture, files.select_serving_networks(int8=True))
    states = make_random_states(game, 40, 0)
    actual = loader.load_model(game, model.name).run_smoke_test(states)
    expected = create_model(game, files.manifest, runtime).run_smoke_test(states)
    for output, expected_output in zip(actual, expected, strict=True):
        assert output == pytest.approx(expected_output, abs=1e-3)


def test_go_search_runs_locally_while_triton_is_frozen(deployment, cluster, advisor, triton):
    request, go = make_deterministic_request(GoView(size=9, moves=["D4"])), GAMES["go"]
    expected, successful_calls = advisor.decide(request), ("kibitz_triton_calls_total", {"result": "ok"})
    with TcpProxy(triton.address) as proxy:
        triton_client = TritonClient(Endpoint(proxy.address))
        loader = HybridModelLoader(deployment.registry, triton_client, PlacementSettings(), 0)
        placed_advisor = Advisor({"go": loader.load_model(go, expected.model_version)}, games=["go"])
        proxy.suspend()
        initial_count = REGISTRY.get_sample_value(*successful_calls)
        assert summarize_answer(placed_advisor.decide(request)) == summarize_answer(expected)
        assert REGISTRY.get_sample_value(*successful_calls) == initial_count > 0
        proxy.resume()
        uncached_views = (GoView(size=9, moves=[f"{x}{y}"]) for x in "ABCDEFGHJ" for y in range(1, 10))

        def decide_on_triton():
            placed_advisor.decide(make_deterministic_request(next(uncached_views)))
            return REGISTRY.get_sample_value(*successful_calls) > initial_count

        wait_until(decide_on_triton, 0.1)


def test_triton_config_batches_the_value_network_and_warms_up_both(deployment, cluster, triton, model):
    triton_names = get_triton_model_names(deployment.registry.get_manifest(model.name))
    configs = {
        network: json.loads(http_get(triton.http_port, f"/v2/models/{name}/config"))
        for network, name in triton_names.items()
    }
    is_batched = {network: "dynamic_batching" in config for network, config in configs.items()}
    assert is_batched == {"policy": False, "value": True}
    assert all(config["model_warmup"] and config["backend"] == "onnxruntime" for config in configs.values())


def test_gateway_balances_calls_over_existing_and_new_search_replicas(deployment, cluster, client):
    request = make_deterministic_request(make_example_view(), level=Level.STRONG)

    def get_call_counts(replicas):
        return [replica.get_metric("kibitz_calls_total", method="Think") for replica in replicas]

    def measure_call_distribution(*replicas):
        """Send 120 requests, and return how many each of `replicas` received."""
        initial_counts = get_call_counts(replicas)
        for _ in range(120):
            assert client.decide(request).source == Source.NETWORK
        return [
            count - initial for count, initial in zip(get_call_counts(replicas), initial_counts, strict=True)
        ]

    existing_replicas = (cluster.first_search, cluster.second_search)
    new_replica = deployment.create_service("search", 2)
    assert measure_call_distribution(*existing_replicas) == pytest.approx([60, 60], abs=15)
    with run_processes(new_replica):
        wait_until(lambda: measure_call_distribution(new_replica)[0])
        assert measure_call_distribution(*existing_replicas, new_replica) == pytest.approx([40] * 3, abs=15)
    assert sum(measure_call_distribution(*existing_replicas)) == 120


def test_promotion_and_rollback_under_load_cause_no_error_or_fallback(deployment, cluster, client, model):
    def wait_for_deployment_changes(change_count):
        """Each replica logs one change per game at start-up."""
        replicas, message = (cluster.first_search, cluster.second_search), "model deployment changed"
        expected_count = len(GAMES) + change_count
        wait_until(
            lambda: all(len(replica.get_log_records(message)) >= expected_count for replica in replicas)
        )

    version = deployment.registry.add_model(make_scaled_model(2))
    with BackgroundLoad(cluster.gateway.address, table_count=4, budget_ms=10_000) as load:
        load.wait_for_increase(lambda stats: stats.model_counts[model.name])
        client.promote_model(version)
        load.wait_for_increase(lambda stats: stats.model_counts[version], increment=100)
        wait_until(lambda: client.list_rules()[0].model_version == version)
        wait_for_deployment_changes(1)  # otherwise a slow replica could miss both changes
        client.roll_back(version)
        wait_for_deployment_changes(2)
        load.wait_for_increase(lambda stats: stats.model_counts[model.name], increment=100)
    assert (load.stats.decide_error_counts, load.stats.source_counts["rules"]) == ({}, 0)
    assert wait_for_game(client, load.acknowledged_game_ids[-1]).points


@pytest.mark.parametrize("kind", ["cnn", "split-dqn"])
def test_offered_baseline_model_matches_the_library(deployment, client, kind):
    files = make_untrained_model(Architecture(kind=kind, width=4, blocks=1, move_head_width=4))
    version = deployment.registry.add_model(files)
    client.offer_model(version)
    wait_until(lambda: version in client.list_rules()[0].offered_models)
    request = make_deterministic_request(make_example_view(), candidate_count=4)
    answer = decide_with_requested_model(client, replace(request, model=version))
    expected = Advisor({"doudizhu": open_model(GAMES["doudizhu"], files)}, games=["doudizhu"]).decide(request)
    assert (answer.source, answer.move) == (Source.SEARCH, expected.move)
    assert answer.candidates[0].probability == pytest.approx(expected.candidates[0].probability, abs=1e-4)


def test_katago_network_on_triton_matches_the_library(deployment, client, tmp_path):
    files = import_network(write_network_file(tmp_path, 15))
    version = deployment.registry.add_model(files)
    deployment.registry.offer_model(version)
    wait_until(lambda: version in client.list_rules()[2].offered_models, 0.1)
    request = make_deterministic_request(KATAGO_VIEWS[2], candidate_count=2)
    analysis = decide_with_requested_model(client, replace(request, model=version)).analysis
    runtime = OnnxRuntime(GAMES["go"], files.manifest.architecture, files.select_serving_networks(int8=True))
    local_advisor = Advisor({"go": create_model(GAMES["go"], files.manifest, runtime)}, games=["go"])
    expected = local_advisor.decide(request).analysis
    assert (analysis.line, analysis.visits) == (expected.line, 16)
    assert analysis.win_rate == pytest.approx(expected.win_rate, abs=0.02)
    assert tuple(analysis.ownership) == pytest.approx(tuple(expected.ownership), abs=0.02)
    deployment.registry.offer_model(version, withdraw=True)


def test_review_matches_the_library(client, advisor):
    request = ReviewRequest(make_doudizhu_record(seed=2), effort=2)
    best_moves, expected_moves = (
        [(finding.ply, finding.best_move) for finding in api.review_game(request)]
        for api in (client, advisor)
    )
    assert best_moves == expected_moves != []


def test_decision_log_expires_without_its_game(cluster, client):
    def get_expired_count():
        return cluster.collector.get_metric("kibitz_decision_logs_total", fate="expired")

    initial_count = get_expired_count()
    client.decide(make_deterministic_request(make_example_view(), game_id="recorded late"))
    wait_until(lambda: get_expired_count() > initial_count, 0.2)
    client.record_game(make_doudizhu_record("recorded late"))
    assert wait_for_game(client, "recorded late").decisions == []


def produce_invalid_messages(kafka_cluster):
    """Produce five messages that cannot be stored, a duplicate, and the games `conflicting` and `valid`."""
    illegal_event = make_doudizhu_event("illegal")
    illegal_event.game.record.doudizhu.plays[0] = "pass"
    games_topic, decisions_topic = kafka_cluster.games_topic, kafka_cluster.decisions_topic
    with contextlib.closing(KafkaSink(kafka_cluster)) as sink:
        sink.send_messages(
            [Message(games_topic, b"game", b"\xff"), Message(decisions_topic, b"log", b"\xff")]
        )
        sink.add_games([*(make_doudizhu_event("conflicting", seed) for seed in (1, 1, 2)), illegal_event])
    options = kafka_cluster.build_client_options() | {"compression_type": "zstd", "max_request_size": 4 << 20}
    with contextlib.closing(KafkaProducer(**options)) as producer:
        producer.send(games_topic, b"\xff" * 3_000_000, b"oversized", partition=0)
        producer.send(games_topic, make_doudizhu_event("valid").SerializeToString(), partition=0)


def test_invalid_messages_become_replayable_dead_letters(deployment, cluster, client):
    def list_dead_letters(expected_total):
        wait_until(lambda: cluster.collector.get_metric("kibitz_dead_letters_total") >= expected_total, 0.1)
        output = run_kibitz("dead-letters", "list", env=deployment.environment).stdout
        return list(map(json.loads, output.splitlines()))

    produce_invalid_messages(deployment.kafka)
    expected_keys = ["default/conflicting", "default/illegal", "game", "log", "oversized"]
    dead_letters = list_dead_letters(5)
    assert sorted(letter["key"] for letter in dead_letters) == expected_keys
    reasons = {letter["key"]: letter["reason"] for letter in dead_letters}
    assert "truncated from 3000000 bytes" in reasons["oversized"]
    assert "already recorded" in reasons["default/conflicting"]
    assert "plays[0]" in reasons["default/illegal"]
    assert client.get_game("conflicting").record == make_doudizhu_record("conflicting", 1)
    assert wait_for_game(client, "valid")

    assert run_kibitz("dead-letters", "replay", env=deployment.environment).stdout == "Replayed 5 messages.\n"
    assert sorted(letter["key"] for letter in list_dead_letters(10)) == expected_keys


def test_consuming_from_the_first_offset_restores_no_deleted_game(deployment, cluster, client):
    client.decide(make_deterministic_request(make_example_view(), game_id="deleted"))
    client.record_game(make_doudizhu_record("deleted"))
    wait_until(lambda: wait_for_game(client, "deleted").decisions)
    client.delete_game("deleted")
    consumed_count = cluster.collector.get_metric("kibitz_collected_total")
    game_count = deployment.dataset.get_total_game_count("doudizhu")

    assert cluster.collector.stop() == 0
    with contextlib.closing(KafkaAdminClient(**deployment.kafka.build_client_options())) as admin:
        admin.delete_groups([f"{topic}.readers" for topic in deployment.kafka.topics])
    cluster.collector.start()
    wait_until(lambda: cluster.collector.get_metric("kibitz_collected_total") >= consumed_count, 0.1)
    assert find_game(client, "deleted") is None
    assert deployment.dataset.get_total_game_count("doudizhu") == game_count


def test_go_language_example_plays_and_records_a_game(cluster, client):
    fetch.find_executable("go")
    make_options = ("--silent", "--assume-old=.venv/developing", f"ARGS=-server {cluster.gateway.address}")
    output = run_command("make", "example-go", *make_options, cwd=REPOSITORY_ROOT)
    game_id, points = re.search(r"recorded (\S+) with points \[(.*)\]", output).groups()
    assert wait_for_game(client, game_id).points == list(map(float, points.split()))
