"""The Go agent: move choice, passing, PUCT search, analysis and the mixture of experts."""

import json
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from kibitz import (
    Advisor,
    Client,
    GameRecord,
    GoRecord,
    GoRules,
    GoTable,
    GoView,
    Level,
    PlaySettings,
    PuctSettings,
    Request,
    ReviewRequest,
    Source,
)
from kibitz.adapters.onnx_runtime import load_model, open_model
from kibitz.errors import UnavailableError
from kibitz.games.go.agent import mix_policies
from kibitz.games.go.game import GO
from kibitz.games.go.kernels import move_filters
from kibitz.games.go.kernels.board import CELL_COUNT, RESIGN, STRIDE, view_as_boards
from kibitz.games.go.kernels.scoring import COLOR_SIGNS
from kibitz.games.go.model import GoModel
from kibitz.games.go.notation import MOVES_BY_NAME, parse_result
from kibitz.games.go.view import get_history_fields
from kibitz.models.manifest import ModelFiles
from kibitz.search.evaluator import PolicyOutput
from kibitz.search.puct import PuctTree
from tests.support.go_positions import (
    SETTLED_DIAGRAM,
    create_random_table,
    create_table,
    parse_diagram,
    start_gnugo,
)
from tests.support.in_process_cli import invoke_kibitz
from tests.support.inference import FaultInjectingRuntime, make_deterministic_request, run_coroutine
from tests.support.processes import run_kibitz

# Black wins only by capturing four stones at F6, before they connect.
CAPTURE_DIAGRAM = """
    . . . X O . O . .
    . . . X O O O O O
    . X X X X O . O .
    . X O O O . O O O
    . X O X X O . O .
    . . X . X O O O O
    . . . . X O . O .
    . . . . X O O O O
    . . . . X O . O .
"""


@pytest.fixture(scope="module")
def go_model():
    return load_model(GO)


@pytest.fixture
def runtime(go_model):
    """The bundled networks, with an empty evaluation cache."""
    return FaultInjectingRuntime(GoModel(GO, go_model.name, go_model.runtime))


def request_answer(advisor, view, **options):
    return advisor.decide(make_deterministic_request(view, **options))


@pytest.mark.parametrize("size", [5, 8, 9, 13, 19])
def test_candidates_cover_all_legal_moves(advisor, size):
    table = create_random_table(size, size, size**2 // 3)
    for level in (Level.STRONG, Level.EXPERT):
        answer = request_answer(advisor, table.view(), level=level, candidate_count=400)
        assert sorted(candidate.move for candidate in answer.candidates) == sorted(table.legal_moves())
        assert sum(candidate.probability for candidate in answer.candidates) == pytest.approx(1, abs=1e-4)
        assert answer.move == answer.candidates[0].move
        assert -1 <= answer.candidates[0].value <= 1


@pytest.mark.parametrize("level", Level)
@pytest.mark.parametrize(
    "diagram", [SETTLED_DIAGRAM, ". . . . X O . . .\n" * 9], ids=["dead_stones", "two_walls"]
)
@pytest.mark.parametrize("moves", [[], ["pass"]])
def test_agent_passes_in_settled_position(advisor, level, diagram, moves):
    view = parse_diagram(diagram, komi=0.5, moves=moves, white_starts=bool(moves))
    assert request_answer(advisor, view, level=level).move == "pass"


def test_agent_passes_in_lost_position_without_useful_moves(advisor):
    view = parse_diagram(". X . X O . O\nX X X X O O O\n" * 3 + ". X . X O . O", komi=30.5)
    assert request_answer(advisor, view).move == "pass"


@pytest.mark.parametrize("level", [Level.STRONG, Level.EXPERT])
def test_agent_continues_when_pass_would_lose(advisor, level):
    view = parse_diagram(CAPTURE_DIAGRAM, komi=0.5, white_starts=True, moves=["pass"])
    assert request_answer(advisor, view, level=level, effort=64).move == "F6"


def test_agent_captures_dead_stones_under_capture_dead_rule(advisor):
    table = create_table(parse_diagram(SETTLED_DIAGRAM, komi=0.5, rules=GoRules(capture_dead=True)))
    while not table.finished:
        table.play("pass" if table.turn else request_answer(advisor, table.view()).move)
    assert "A8" not in table.stones(dead=False)
    assert table.points() == [1, -1]


def test_agent_resigns_only_lost_game_with_allow_resign(advisor):
    table = GoTable(9)
    while table.move_count < 30:
        table.play("pass" if table.turn == 0 else request_answer(advisor, table.view()).move)
    assert request_answer(advisor, table.view(allow_resign=True)).move == "resign"
    assert request_answer(advisor, table.view()).move != "resign"
    assert request_answer(advisor, GoView(size=9, allow_resign=True)).move != "resign"


@pytest.mark.parametrize("allowed_moves", [["a1"], ["A1", "pass"], ["pass", "resign"], ["A1", "J9", "T19"]])
def test_agent_respects_allowed_moves(advisor, allowed_moves):
    answer = request_answer(advisor, GoView(size=9), allowed_moves=allowed_moves)
    assert answer.move in map(GO.normalize_move, allowed_moves)


def test_self_play_ends_by_two_passes_with_gnu_go_winner(advisor):
    table = GoTable(9, moves=["E5"])
    while not table.finished:
        table.play(request_answer(advisor, table.view()).move)
    assert table.moves[-2:] == ["pass", "pass"]
    assert table.move_count < 130
    with start_gnugo("--positional-superko") as send_command:
        play_commands = (f"play {'bw'[index % 2]} {move}" for index, move in enumerate(table.moves))
        for command in ("boardsize 9", "komi 7.5", *play_commands):
            send_command(command)
        assert parse_result(send_command("final_score")).winner == parse_result(table.result()).winner


def test_fixed_effort_answer_is_independent_of_batching_and_cache(runtime):
    requests = [
        make_deterministic_request(create_random_table(seed, size, 9).view(), effort=40, candidate_count=3)
        for seed, size in enumerate((9, 9, 13))
    ]
    batch_sizes = []
    runtime.before_run = lambda _, inputs: batch_sizes.append(len(inputs["planes"]))
    advisor = Advisor(runtime.models, games=["go"])
    batch_sizes.clear()
    batch_answers, evaluation_count = advisor.batch_decide(requests), sum(batch_sizes)
    assert batch_sizes[0] == 2  # the two boards of one size share an inference call
    assert list(map(advisor.decide, requests)) == batch_answers
    assert sum(batch_sizes) < 1.1 * evaluation_count
    uncached_advisor = Advisor(games=["go"])
    uncached_moves = [uncached_advisor.decide(request).move for request in requests]
    assert uncached_moves == [answer.move for answer in batch_answers]


def test_search_stops_at_deadline(runtime):
    advisor, network_names = Advisor(runtime.models, games=["go"]), []

    def delay_inference(network_name, _inputs):
        network_names.append(network_name)
        time.sleep(0.02)

    runtime.before_run = delay_inference
    advisor.decide(Request(GoView(), budget_ms=200, candidate_count=1))
    assert 1 <= len(network_names) <= 10


def test_search_resumes_after_one_slow_inference(runtime):
    advisor, pending_delays = Advisor(runtime.models, games=["go"]), [1.5]

    def delay_first_batch(_network_name, inputs):
        if pending_delays and len(inputs["planes"]) > 1:
            time.sleep(pending_delays.pop())

    runtime.before_run = delay_first_batch
    requests = (Request(create_random_table(seed, 19, 4).view(), budget_ms=100) for seed in range(40))
    assert any(advisor.decide(request).source == Source.SEARCH and not pending_delays for request in requests)
    assert Source.SEARCH in (advisor.decide(request).source for request in requests)


@pytest.mark.parametrize(
    ("diagram", "expected_move"),
    [(CAPTURE_DIAGRAM, "F6"), (SETTLED_DIAGRAM, "pass")],
    ids=["capture", "pass"],
)
def test_heuristic_answers_when_inference_fails(runtime, diagram, expected_move):
    advisor = Advisor(runtime.models, games=["go"])

    def fail_inference(*_):
        raise UnavailableError("inference is unavailable")

    runtime.before_run = fail_inference
    answer = request_answer(advisor, parse_diagram(diagram, komi=0.5))
    assert (answer.source, answer.move) == (Source.RULES, expected_move)


class StoneCountEvaluator:
    """Has a uniform policy, and values a position by the difference in stones."""

    def score_moves(self, views):
        offsets, moves = GO.get_legal_moves(views)
        boards = view_as_boards(views)
        leads = COLOR_SIGNS[boards["stones"]].sum(axis=1) * COLOR_SIGNS[boards["to_play"]]
        priors = np.repeat(1 / np.diff(offsets), np.diff(offsets)).astype(np.float32)
        return PolicyOutput(offsets, moves, priors, None, np.stack((np.tanh(leads / 4), leads), axis=1))


def run_puct(evaluator, view, simulation_count, batch_size, max_root_moves=None):
    root = GO.parse_view(view).view
    root_output = evaluator.score_moves(root)
    moves, priors = root_output.moves[:max_root_moves], root_output.scores[:max_root_moves]
    tree = PuctTree(GO, evaluator, PuctSettings(), root, moves, priors, root_output.values[0], view.size)
    while tree.simulation_count < simulation_count:
        run_coroutine(tree.run_simulations(batch_size))
    return tree


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize("white_starts", [False, True])
def test_puct_finds_capture_with_consistent_visit_counts(batch_size, white_starts):
    attacker_stones, defender_stones = ["A2", "B2", "C2", "E5"], ["A1", "B1", "C1", "E3"]
    view = GoView(
        size=5,
        white_starts=white_starts,
        black_stones=defender_stones if white_starts else attacker_stones,
        white_stones=attacker_stones if white_starts else defender_stones,
    )
    tree = run_puct(StoneCountEvaluator(), view, 1500, batch_size)
    children = tree.root_children
    assert GO.format_move(children["move"][children["visit_count"].argmax()]) == "D1"
    assert children["visit_count"].sum() == tree.simulation_count
    assert not children["virtual_visits"].any()


def test_puct_evaluates_each_transposition_once():
    evaluated_keys = []

    class FirstRowEvaluator(StoneCountEvaluator):
        def score_moves(self, views):
            evaluated_keys.extend(GO.get_position_keys(views).tolist())
            policy_output = super().score_moves(views)
            is_in_first_row = (policy_output.moves > RESIGN) & (policy_output.moves <= MOVES_BY_NAME["E1"])
            return replace(policy_output, scores=np.where(is_in_first_row, np.float32(0.2), np.float32(0)))

    run_puct(FirstRowEvaluator(), GoView(size=5), 150, batch_size=1, max_root_moves=5)
    assert len(set(evaluated_keys)) == len(evaluated_keys) < 140


@pytest.mark.parametrize("level", [Level.CASUAL, Level.EXPERT])
@pytest.mark.parametrize("white_starts", [False, True])
def test_analysis_is_relative_to_current_player(advisor, level, white_starts):
    diagram = ". X . X . . X O .\n" * 4 + ". X . X . X O O .\n" * 4 + ". . . . . . . . ."
    view, sign = parse_diagram(diagram, white_starts=white_starts), (-1) ** white_starts
    answer = request_answer(advisor, view, level=level, effort=60, candidate_count=2)
    analysis, best = answer.analysis, answer.candidates[0]
    assert (analysis.win_rate - 0.5) * sign > 0.3
    assert analysis.score_lead * sign > 5
    black_ownership = np.reshape(analysis.ownership, (9, 9)) * sign
    assert black_ownership[1, 6] > 0.3 > -0.1 > black_ownership[7, 6]
    assert (analysis.line[0], analysis.visits) == (answer.move, 60 * (level == Level.EXPERT))
    assert len(analysis.line) > 1 or level != Level.EXPERT
    assert create_table(replace(view, moves=analysis.line)).move_count == len(analysis.line)
    assert (best.analysis.line[0], best.analysis.win_rate) == (best.move, pytest.approx((1 + best.value) / 2))


def test_review_analyzes_played_move_and_better_move(advisor):
    fields = get_history_fields(parse_diagram(CAPTURE_DIAGRAM, komi=0.5), moves=["A1", "F6"])
    mistake, best_move = advisor.review_game(ReviewRequest(GameRecord("g", GoRecord(**fields, result="W+R"))))
    assert (mistake.analysis.line[0], mistake.best_analysis.line[0]) == ("A1", "F6")
    assert mistake.best_analysis.score_lead > mistake.analysis.score_lead
    assert (best_move.analysis.line[0], len(best_move.analysis.ownership)) == ("F6", 81)
    assert best_move.best_analysis is None


def test_mix_policies_interpolates_between_distributions():
    expert_policy, search_policy = np.random.default_rng(0).dirichlet(np.ones(82), 2).astype(np.float32)
    assert (mix_policies(1, expert_policy, search_policy) == expert_policy).all()
    assert (mix_policies(0, expert_policy, search_policy) == search_policy).all()
    assert mix_policies(0.3, expert_policy, search_policy).sum() == pytest.approx(1)


@pytest.mark.parametrize("expert_weight", [1, 0])
def test_gate_weight_selects_expert_or_search(advisor, go_model, expert_weight):
    class FixedGateRuntime:
        def run(self, network, inputs):
            outputs = go_model.runtime.run(network, inputs)
            return [np.full_like(outputs[0], expert_weight)] if network == "gate" else outputs

    settings = PlaySettings(puct=PuctSettings(mixture=True))
    mixture_advisor = Advisor({"go": replace(go_model, runtime=FixedGateRuntime())}, settings, games=["go"])
    for seed in range(6):
        request = make_deterministic_request(
            create_random_table(seed, 9, 12).view(), effort=100, candidate_count=2
        )
        move = mixture_advisor.decide(request).move
        if expert_weight:
            expert_output = go_model.evaluate_expert(GO.parse_view(request.view).view)
            assert move == GO.format_move(expert_output.moves[expert_output.scores.argmax()])
        else:
            assert move in [candidate.move for candidate in advisor.decide(request).candidates]


def test_bundled_int8_model_approximates_float_model():
    files, states = ModelFiles.read(GO), GO.create_initial_states(24, np.random.default_rng(0))
    actual, expected = (open_model(GO, files, int8=int8).score_moves(states) for int8 in (True, False))
    assert 0 < np.abs(actual.scores - expected.scores).sum() / len(states) < 0.2
    assert np.abs(actual.values - expected.values)[:, 0].mean() < 0.08


def test_http_decide_matches_library(server, advisor):
    body = {"effort": 8, "go": {"size": 9, "komi": 0, "moves": ["e5", " c3"]}}
    answer = server.http.post("/v1/decide", json=body).json()
    assert (
        answer["move"] == request_answer(advisor, GoView(size=9, komi=0, moves=["E5", "C3"]), effort=8).move
    )
    assert (answer["analysis"]["line"][0], len(answer["analysis"]["ownership"])) == (answer["move"], 81)


def test_http_decide_rejects_illegal_move(server):
    response = server.http.post("/v1/decide", json={"go": {"moves": ["E5", "E5"]}})
    assert (response.status_code, response.json()["message"]) == (400, "go.moves[1]: E5 is occupied")


def test_record_game_stores_scored_result(server):
    table = create_random_table(0, 5, 1200)
    with Client(server.grpc_target) as client:
        assert client.record_game(GameRecord("go game", table.record())) == table.points()
        assert client.get_game("go game").record.play.result == table.result()


def test_simulate_command_records_games(server):
    result = run_kibitz(
        "simulate", "go", "--size", 5, "--tables", 2, "--games", 2, "--server", server.grpc_target
    )
    assert '"games_recorded": 2' in result.stdout


def test_play_command_runs_game_to_end():
    result = invoke_kibitz(
        "play", "go", "--size", 5, "--level", "strong", stdin="Z9\nhint\nc3\nc3\n" + "auto\n" * 99
    )
    assert "is off the board" in result.stdout
    assert "C3 is occupied" in result.stdout
    assert result.stdout.splitlines()[-1].startswith(("You win: B+", "You lose: W+"))


def test_arena_network_beats_heuristic():
    result = invoke_kibitz("arena", "go", "--deals", 10, "--json")
    assert json.loads(result.stdout)["win_rate"]["mean"] >= 0.9


def test_root_filter_runs_no_playout_while_many_points_are_neutral(monkeypatch):
    def get_mask(*final_moves):
        stones = [f"{column}{row}" for column in "CG" for row in range(1, 6)]
        view = GO.parse_view(
            GoView(size=9, black_stones=stones[:5], white_stones=stones[5:], moves=final_moves)
        ).view
        ownership = np.where(np.arange(CELL_COUNT) % STRIDE < 5, 1, -1).astype(np.float32)
        return move_filters.filter_root_moves(view_as_boards(view), GO.get_legal_moves(view)[1], ownership)

    monkeypatch.setattr(move_filters, "score_board", score_board := Mock(wraps=move_filters.score_board))
    assert (get_mask().sum(), score_board.call_count) == (71, 0)
    assert (get_mask("pass").sum(), score_board.call_count) == (71, 1)
