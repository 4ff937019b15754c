import hashlib
import math
from dataclasses import replace

import pytest
import sqlalchemy as sa

from kibitz import InvalidRequestError, Lineup, ModelError, PlaySettings
from kibitz.adapters.onnx_runtime import open_model
from kibitz.errors import NotFoundError
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.registry import GAMES, PLUGINS
from kibitz.models import manifest
from kibitz.models.manifest import ModelFiles
from kibitz.storage import schema
from kibitz.storage.registry import RETAINED_REJECTED_MODEL_COUNT, ModelRegistry
from kibitz.training.evaluation import arena, promotion
from kibitz_services.runtime.serving.model_watcher import ModelWatcher
from tests.support.factories import make_equivalent_model, make_scaled_model

BUNDLED_NAME = ModelFiles.read(DOUDIZHU).manifest.name


@pytest.fixture
def registry(database):
    return ModelRegistry(database)


def get_evaluation_outcome(registry, name, deal_count=60):
    return promotion.evaluate_candidate(registry, DOUDIZHU, name, deal_count, lambda: None).outcome


def test_empty_registry_starts_with_bundled_model(registry):
    assert registry.get_deployment("doudizhu") == Lineup("doudizhu", BUNDLED_NAME)
    assert registry.read_model_files(BUNDLED_NAME) == ModelFiles.read(DOUDIZHU)


def test_add_model_deduplicates_identical_networks(registry):
    first, second = registry.add_model(make_scaled_model(2)), registry.add_model(make_scaled_model(3))
    assert len({BUNDLED_NAME, first, second}) == 3
    assert registry.add_model(make_scaled_model(2)) == first
    assert registry.read_model_files(first).networks == make_scaled_model(2).networks
    versions = [model.version for model in registry.list_models().models]
    assert [version for version in versions if version.startswith("doudizhu/")] == [
        second,
        first,
        BUNDLED_NAME,
    ]
    assert registry.get_deployment("doudizhu").live == BUNDLED_NAME


def test_roll_back_undoes_one_promotion(registry):
    first, second = registry.add_model(make_scaled_model(2)), registry.add_model(make_scaled_model(3))
    for name in (first, second, second):
        assert registry.promote_model(name).live == name
    assert registry.roll_back(second).live == first
    with pytest.raises(ModelError, match="not live"):
        registry.roll_back(second)  # as a retry would
    assert registry.roll_back(first).live == BUNDLED_NAME
    with pytest.raises(ModelError, match="no rollback target"):
        registry.roll_back(BUNDLED_NAME)


def test_add_model_renumbers_version_beyond_maximum_gap(registry):
    files = make_scaled_model(2)
    files.manifest.version = 202701041200
    assert (
        registry.promote_model(registry.add_model(files)).live
        == f"doudizhu/{registry.get_manifest(BUNDLED_NAME).version + 1}"
    )


def test_registered_model_can_become_candidate_unless_live(registry):
    name = registry.add_model(make_scaled_model(2))
    for files in (make_scaled_model(2), ModelFiles.read(DOUDIZHU)):
        registry.add_model(files, candidate=True)
    assert registry.list_candidates("doudizhu") == [name]


def test_corrupt_model_blocks_rollback_but_not_serving(registry, database):
    corrupt_name, live = registry.add_model(make_scaled_model(2)), registry.add_model(make_scaled_model(3))
    for name in (corrupt_name, live):
        registry.promote_model(name)
    registry.set_canary(corrupt_name, 0.5)
    with database.begin_write() as connection:
        version = schema.networks_table.c.version == registry.get_manifest(corrupt_name).version
        connection.execute(
            sa.update(schema.networks_table)
            .where(version, schema.networks_table.c.game == "doudizhu")
            .values(content=b"corrupt")
        )
    with pytest.raises(ModelError, match="hash"):
        registry.roll_back(live)
    watcher = ModelWatcher(
        registry, PlaySettings(), lambda game, name: open_model(game, registry.read_model_files(name))
    )
    watcher.sync_models()
    assert {
        watcher.router.routes["doudizhu"].select_agent(str(number)).model_version for number in range(20)
    } == {live}


def test_canary_ends_at_fraction_zero_or_on_promotion(registry):
    name = registry.add_model(make_scaled_model(2))
    assert registry.set_canary(name, 0.25) == Lineup("doudizhu", BUNDLED_NAME, name, 0.25)
    assert registry.set_canary(name, 0) == Lineup("doudizhu", BUNDLED_NAME)
    registry.set_canary(name, 0.5)
    assert registry.promote_model(name) == Lineup("doudizhu", name)


def test_invalid_operations_raise_and_change_nothing(registry):
    for invalid_operation, error_type, expected_message in (
        (lambda: registry.promote_model("3"), InvalidRequestError, "doudizhu/3"),
        (lambda: registry.promote_model("chess/3"), InvalidRequestError, "chess"),
        (lambda: registry.promote_model("doudizhu/999"), NotFoundError, "doudizhu/999"),
        (lambda: registry.set_canary(BUNDLED_NAME, 0.5), InvalidRequestError, "already live"),
        (lambda: registry.set_canary(BUNDLED_NAME, math.nan), InvalidRequestError, "share"),
        (lambda: registry.add_model(make_scaled_model(math.nan)), ModelError, "not finite"),
    ):
        with pytest.raises(error_type, match=expected_message):
            invalid_operation()
    model_list = registry.list_models()
    assert (model_list.lineups[0], len(model_list.models)) == (Lineup("doudizhu", BUNDLED_NAME), len(GAMES))


@pytest.mark.parametrize(
    ("table", "corrupt_columns"),
    [(schema.networks_table, {"content": b"corrupt"}), (schema.models_table, {"manifest": "{}"})],
)
def test_corrupt_model_cannot_be_promoted(registry, database, table, corrupt_columns):
    name = registry.add_model(make_scaled_model(2), candidate=True)
    with database.begin_write() as connection:
        connection.execute(
            sa.update(table).where(table.c.version == int(name.split("/")[1])).values(corrupt_columns)
        )
    with pytest.raises(ModelError, match="hash"):
        registry.promote_model(name)
    assert get_evaluation_outcome(registry, name) == "corrupt"
    assert (registry.get_deployment("doudizhu").live, registry.list_candidates("doudizhu")) == (
        BUNDLED_NAME,
        [],
    )


def test_evaluation_promotes_only_significant_gain_over_unpinned_model(registry):
    worse, equal = (
        registry.add_model(files, candidate=True)
        for files in (make_scaled_model(-1), make_equivalent_model())
    )
    assert [get_evaluation_outcome(registry, worse), get_evaluation_outcome(registry, equal)] == [
        "worse",
        "no better",
    ]
    assert registry.get_deployment("doudizhu").live == BUNDLED_NAME

    better = registry.add_model(make_scaled_model(4), candidate=True)
    registry.promote_model(worse, pin=True)
    assert (get_evaluation_outcome(registry, better), registry.get_deployment("doudizhu").live) == (
        "overtaken",
        worse,
    )
    registry.promote_model(worse)
    assert (get_evaluation_outcome(registry, better), registry.get_deployment("doudizhu").live) == (
        "promoted",
        better,
    )
    assert f"against {worse}" in registry.list_models().models[0].verdict
    (winning_result,), (losing_result,) = map(registry.get_evaluation_results, (better, worse))
    assert (
        winning_result.opponent,
        losing_result.opponent,
        registry.get_evaluation_results(BUNDLED_NAME),
    ) == (worse, BUNDLED_NAME, [])
    assert winning_result.points > winning_result.points_margin > 0 > losing_result.points


def test_old_rejected_candidates_lose_files_but_keep_verdicts(registry):
    added = registry.add_model(make_scaled_model(2), candidate=True)
    trained = [
        registry.add_model(make_scaled_model(3 + index), "trained", candidate=True)
        for index in range(RETAINED_REJECTED_MODEL_COUNT + 1)
    ]
    for name in (added, *trained):
        registry.reject_candidate(name, "too weak")
    with pytest.raises(ModelError, match="no longer kept"):
        registry.read_model_files(trained[0])
    assert all(registry.read_model_files(name).networks for name in (added, *trained[1:]))
    assert {model.verdict for model in registry.list_models().models} == {"too weak", ""}


@pytest.mark.parametrize("live", ["bundled", "pinned", "added"])
def test_new_bundled_model_replaces_only_unpinned_bundled_model(database, live, tmp_path, monkeypatch):
    previous_release = ModelRegistry(database)
    previous_live_name = previous_release.promote_model(
        previous_release.add_model(make_scaled_model(2)) if live == "added" else BUNDLED_NAME,
        pin=live == "pinned",
    ).live
    make_scaled_model(3).write(tmp_path)
    plugins = {**PLUGINS, "doudizhu": replace(PLUGINS["doudizhu"], weights_directory=tmp_path)}
    monkeypatch.setattr(manifest, "PLUGINS", plugins)
    model_list = ModelRegistry(database).list_models()
    assert model_list.lineups[0].live == (
        model_list.models[0].version if live == "bundled" else previous_live_name
    )
    assert ModelRegistry(database).list_models() == model_list


def test_incompatible_live_model_is_replaced_even_if_pinned(database):
    previous_release = ModelRegistry(database)
    previous_release.promote_model(previous_release.add_model(make_scaled_model(2)), pin=True)
    with database.begin_write() as connection:
        for row in connection.execute(sa.select(schema.models_table).filter_by(origin="added")).all():
            text = row.manifest.replace(
                f'"feature_version":{DOUDIZHU.feature_version}', '"feature_version":1'
            )
            changes = {"manifest": text, "sha256": hashlib.sha256(text.encode()).hexdigest()}
            connection.execute(sa.update(schema.models_table).filter_by(origin="added").values(changes))
    assert ModelRegistry(database).get_deployment("doudizhu") == Lineup("doudizhu", BUNDLED_NAME)


def test_offer_model_is_idempotent_and_limited(registry, monkeypatch):
    monkeypatch.setattr("kibitz.storage.registry.MAX_OFFERED_MODELS", 1)
    first, second = registry.add_model(make_scaled_model(2)), registry.add_model(make_scaled_model(3))
    assert registry.offer_model(first).offered == registry.offer_model(first).offered == (first,)
    with pytest.raises(ModelError, match="withdraw one"):
        registry.offer_model(second)
    assert registry.offer_model(first, withdraw=True).offered == ()
    assert registry.offer_model(second).offered == (second,)


@pytest.mark.parametrize("gains", [[1e-7] * 3, [2, -1, 1], [-2, 1, -1]])
def test_evaluation_ignores_rounding_error_and_noise(registry, monkeypatch, gains):
    match_stats = arena.MatchStats()
    for gain in gains:
        match_stats.add_deal([gain])
    monkeypatch.setattr(arena, "play_match", lambda *_: iter([match_stats]))
    assert (
        get_evaluation_outcome(registry, registry.add_model(make_scaled_model(2), candidate=True))
        == "no better"
    )


def test_evaluation_can_be_cancelled_during_first_deal(registry):
    name, moves = registry.add_model(make_scaled_model(2), candidate=True), iter(range(3))

    def check_cancelled():
        if next(moves, None) is None:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        promotion.evaluate_candidate(registry, DOUDIZHU, name, 1, check_cancelled)
    assert registry.list_candidates("doudizhu") == [name]


def test_get_deployments_separates_games_and_lists_each_offered_model(registry):
    bundled_deployments = {game: Lineup(game, ModelFiles.read(GAMES[game]).manifest.name) for game in GAMES}
    first, second = (
        registry.add_model(make_scaled_model(2), pin=True),
        registry.add_model(make_scaled_model(3)),
    )
    registry.set_canary(second, 0.25)
    for name in (second, BUNDLED_NAME):
        registry.offer_model(name)
    expected = Lineup("doudizhu", first, second, 0.25, True, (BUNDLED_NAME, second))
    assert registry.get_deployments() == bundled_deployments | {"doudizhu": expected}


@pytest.mark.parametrize("role", ["canary", "offered", "rollback_target"])
def test_rejected_model_keeps_files_while_in_use(registry, monkeypatch, role):
    monkeypatch.setattr("kibitz.storage.registry.RETAINED_REJECTED_MODEL_COUNT", 0)
    files = make_scaled_model(2)
    name = registry.add_model(files, "trained")
    if role == "canary":
        registry.set_canary(name, 0.5)
    elif role == "offered":
        registry.offer_model(name)
    else:
        registry.promote_model(name)
        registry.promote_model(BUNDLED_NAME)
    assert registry.add_model(files, candidate=True) == name
    registry.reject_candidate(name, "too weak")
    assert registry.read_model_files(name).networks == files.networks


def test_roll_back_removes_target_from_candidates(registry):
    live_name = registry.add_model(make_scaled_model(2), pin=True)
    registry.add_model(ModelFiles.read(DOUDIZHU), candidate=True)
    assert (registry.roll_back(live_name).live, registry.list_candidates("doudizhu")) == (BUNDLED_NAME, [])


def test_promotion_fails_if_files_are_deleted_after_validation(registry, monkeypatch):
    monkeypatch.setattr("kibitz.storage.registry.RETAINED_REJECTED_MODEL_COUNT", 0)
    name = registry.add_model(make_scaled_model(2), "trained", candidate=True)
    monkeypatch.setattr(
        "kibitz.storage.registry.load_and_validate_model",
        lambda *_: registry.reject_candidate(name, "too weak"),
    )
    with pytest.raises(ModelError, match="no longer kept"):
        registry.promote_model(name)
    assert registry.get_deployment("doudizhu").live == BUNDLED_NAME


def test_subset_of_files_or_other_architecture_is_not_duplicate(registry):
    superset_name, files = registry.add_model(make_equivalent_model()), make_scaled_model(2)
    subset_name = registry.add_model(files)
    files.manifest.architecture = files.manifest.architecture.model_copy(update={"blocks": 99})
    assert len({superset_name, subset_name, registry.add_model(files)}) == 3


def test_bundled_weights_with_new_feature_version_are_registered_again(registry, database):
    registry.get_deployment("doudizhu")
    old_manifest = ModelFiles.read(DOUDIZHU).manifest.model_copy(update={"feature_version": 0})
    with database.begin_write() as connection:
        statement = sa.update(schema.models_table).filter_by(game="doudizhu")
        connection.execute(statement.values(manifest=old_manifest.model_dump_json()))
    live_name = ModelRegistry(database).get_deployment("doudizhu").live
    assert registry.get_manifest(live_name).feature_version == DOUDIZHU.feature_version
