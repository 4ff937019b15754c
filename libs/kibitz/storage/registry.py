"""The model registry: immutable, hash-verified versions, and which of them are deployed."""

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import ValidationError
from sqlalchemy import Connection

from kibitz.adapters.onnx_runtime import load_and_validate_model, open_model, select_fastest_files
from kibitz.errors import InvalidRequestError, ModelError, NotFoundError, truncate_repr
from kibitz.games.contract import Game
from kibitz.games.registry import GAMES, get_game
from kibitz.models.card_model import Model
from kibitz.models.manifest import Manifest, MatchResult, ModelFiles, select_onnx_files
from kibitz.models.registry import get_model_families
from kibitz.records.messages import Lineup, ModelInfo, ModelList
from kibitz.storage.database import Database, get_time_microseconds
from kibitz.storage.model_store import ModelStore
from kibitz.storage.schema import canaries_table, models_table, networks_table, offers_table, promotions_table

# Bundled with the package, registered by an operator, or produced by the trainer.
ModelOrigin = Literal["shipped", "added", "trained"]

MAX_VERSION_GAP = 1000  # between consecutive versions, so that one model cannot exhaust the numbers
MAX_OFFERED_MODELS = 8  # per game, because every search replica and Triton keeps them loaded
RETAINED_REJECTED_MODEL_COUNT = 3  # how many of the trainer's rejected candidates keep their files

# Every service polls these two queries, and building one takes longer than running it.
_LAST_PROMOTIONS_QUERY = (
    sa.select(promotions_table)
    .filter_by(game=sa.bindparam("game"))
    .order_by(promotions_table.c.height.desc())
    .limit(2)
)
# One row for each game's live promotion and offered model.
_DEPLOYMENTS_QUERY = (
    sa.select(
        promotions_table,
        canaries_table.c.version.label("canary_version"),
        canaries_table.c.share,
        offers_table.c.version.label("offered_version"),
    )
    .outerjoin_from(promotions_table, canaries_table, canaries_table.c.game == promotions_table.c.game)
    .outerjoin(offers_table, offers_table.c.game == promotions_table.c.game)
    .where(
        sa.tuple_(promotions_table.c.game, promotions_table.c.height).in_(
            sa.select(promotions_table.c.game, sa.func.max(promotions_table.c.height))
            .group_by(promotions_table.c.game)
            .correlate(None)
        )
    )
    .order_by(offers_table.c.version)
)


def _hash_manifest(manifest: str) -> str:
    return hashlib.sha256(manifest.encode()).hexdigest()


def _parse_model_name(name: str) -> tuple[Game, int]:
    match = re.fullmatch(r"([^/]+)/([0-9]{1,9})", name)
    if not match:
        raise InvalidRequestError(
            "version", f"must look like {next(iter(GAMES))}/3, not {truncate_repr(name)}"
        )
    return get_game(match[1], "version"), int(match[2])


def _build_model_condition(table: sa.Table, name: str) -> sa.ColumnElement[bool]:
    game, version = _parse_model_name(name)
    return (table.c.game == game.name) & (table.c.version == version)


def _set_status(connection: Connection, name: str, status: str) -> None:
    connection.execute(
        sa.update(models_table).where(_build_model_condition(models_table, name)).values(status=status)
    )


def _accept_model(connection: Connection, name: str) -> None:
    """Mark `name` as accepted. Raises ModelError if its files were deleted after its validation."""
    if not connection.scalar(sa.select(sa.exists().where(_build_model_condition(networks_table, name)))):
        raise ModelError(f"{name} was rejected, and its networks are no longer kept")
    _set_status(connection, name, "accepted")


def _read_last_promotions(connection: Connection, game: str) -> list[Any]:
    """Return the live promotion, then the previous one if any. `height` is the position in their stack."""
    return list(connection.execute(_LAST_PROMOTIONS_QUERY, {"game": game}))


def _build_deployment(game: str, deployment_rows: Sequence[Any]) -> Lineup:
    """Return the deployment of `game`, from all the rows of _DEPLOYMENTS_QUERY."""
    if not (rows := [row for row in deployment_rows if row.game == game]):
        raise NotFoundError(f"no model of {game} has been promoted yet")
    live = rows[0]
    canary_name = f"{game}/{live.canary_version}" if live.canary_version else ""
    offered = tuple(f"{game}/{row.offered_version}" for row in rows if row.offered_version)
    return Lineup(game, f"{game}/{live.version}", canary_name, live.share or 0.0, live.pinned, offered)


def _read_deployment(connection: Connection, game: str) -> Lineup:
    return _build_deployment(game, connection.execute(_DEPLOYMENTS_QUERY).all())


def _push_promotion(connection: Connection, name: str, pinned: bool) -> None:
    """Make `name` live and accepted, and end its canary."""
    game, version = _parse_model_name(name)
    promotions = _read_last_promotions(connection, game.name)
    if promotions and promotions[0].version == version:
        statement = sa.update(promotions_table).filter_by(game=game.name, height=promotions[0].height)
        connection.execute(statement.values(pinned=pinned))
    else:
        height = promotions[0].height + 1 if promotions else 1
        connection.execute(
            sa.insert(promotions_table).values(game=game.name, height=height, version=version, pinned=pinned)
        )
    connection.execute(sa.delete(canaries_table).where(_build_model_condition(canaries_table, name)))
    _accept_model(connection, name)


def _is_same_model(manifest: Manifest, stored_json: str) -> bool:
    """Return whether the manifest `stored_json` has the same hashes, feature version and architecture."""
    try:
        stored_manifest = Manifest.model_validate_json(stored_json)
    except ValidationError:
        return False
    fields = {"sha256", "feature_version", "architecture"}
    return stored_manifest.model_dump(include=fields) == manifest.model_dump(include=fields)


def _insert_model(connection: Connection, files: ModelFiles, origin: ModelOrigin) -> tuple[str, bool]:
    """Register `files` unless a version is the same model. Returns its name, and whether it is new.

    The manifest keeps its version number if that exceeds the highest by at most MAX_VERSION_GAP.
    """
    game = files.manifest.game
    manifest = files.build_manifest_with_hashes(1)
    duplicate_query = sa.select(models_table.c.version, models_table.c.manifest).where(
        models_table.c.game == game,
        sa.exists().where(networks_table.c.game == game, networks_table.c.version == models_table.c.version),
        *(models_table.c.manifest.contains(digest) for digest in manifest.sha256.values()),
    )
    for version, stored_json in connection.execute(duplicate_query).all():
        if _is_same_model(manifest, stored_json):
            return f"{game}/{version}", False
    max_version_query = sa.select(sa.func.max(models_table.c.version)).where(models_table.c.game == game)
    max_version = connection.scalar(max_version_query) or 0
    keeps_version = max_version < files.manifest.version <= max_version + MAX_VERSION_GAP
    manifest.version = files.manifest.version if keeps_version else max_version + 1
    manifest_json, key = manifest.model_dump_json(), {"game": game, "version": manifest.version}
    columns = {
        "origin": origin,
        "status": "accepted",
        "verdict": "",
        "manifest": manifest_json,
        "sha256": _hash_manifest(manifest_json),
        "created_at": get_time_microseconds(),
    }
    connection.execute(sa.insert(models_table).values(key | columns))
    rows = [key | {"name": name, "content": content} for name, content in files.networks.items()]
    connection.execute(sa.insert(networks_table), rows)
    return manifest.name, True


def _select_incompatible_versions(game: Game) -> sa.Select[Any]:
    """Select the versions whose `feature_version` differs from the one that this release encodes."""

    def manifest_contains(text: str) -> sa.ColumnElement[bool]:
        return models_table.c.manifest.contains(text, autoescape=True)

    is_compatible = sa.case(
        *(
            (
                manifest_contains(f'"kind":"{kind}"'),
                manifest_contains(f'"feature_version":{family.get_feature_version(game)},'),
            )
            for family in get_model_families(game)
            for kind in family.kinds
        ),
        else_=manifest_contains(f'"feature_version":{game.feature_version},'),
    )
    is_incompatible = manifest_contains('"feature_version":') & sa.not_(is_compatible)
    return sa.select(models_table.c.version).where(models_table.c.game == game.name, is_incompatible)


def _should_replace_live(
    connection: Connection, game: Game, promotion: Any, has_new_bundled_model: bool
) -> bool:
    """Return whether the bundled model should replace the live `promotion`."""
    origin = connection.scalar(
        sa.select(models_table.c.origin).where(
            _build_model_condition(models_table, f"{game.name}/{promotion.version}")
        )
    )
    is_superseded = has_new_bundled_model and not promotion.pinned and origin == "shipped"
    return is_superseded or promotion.version in connection.scalars(_select_incompatible_versions(game)).all()


def _build_evaluation_columns(evaluation_summary: str, result: MatchResult | None) -> dict[str, str | None]:
    return {"verdict": evaluation_summary, "result": result.model_dump_json() if result else None}


class ModelRegistry:
    """Identifies a model by its name, `GAME/VERSION`."""

    def __init__(self, database: Database) -> None:
        self._database, self._has_registered_bundled_models = database, False
        self.store = ModelStore(database)

    def _register_bundled_models(self) -> None:
        """Register each game's bundled model, once per instance.

        A new bundled model replaces a live bundled one that is not pinned. A live model that is incompatible
        with this release is always replaced.
        """
        if self._has_registered_bundled_models:
            return
        for game in GAMES.values():
            files = ModelFiles.read(game)
            with self._database.begin_write("models") as connection:
                name, is_new = _insert_model(connection, files, "shipped")
                promotions = _read_last_promotions(connection, game.name)
                if not promotions or _should_replace_live(connection, game, promotions[0], is_new):
                    _push_promotion(connection, name, pinned=False)
                for table in (canaries_table, offers_table):
                    is_incompatible = table.c.version.in_(_select_incompatible_versions(game))
                    connection.execute(sa.delete(table).where(table.c.game == game.name, is_incompatible))
        self._has_registered_bundled_models = True

    def get_deployment(self, game: str) -> Lineup:
        """Return the live, canary and offered models of `game`."""
        self._register_bundled_models()
        with self._database.begin_read() as connection:
            return _read_deployment(connection, game)

    def get_deployments(self) -> dict[str, Lineup]:
        """Return `get_deployment` of every installed game by its name, with one query."""
        self._register_bundled_models()
        with self._database.begin_read() as connection:
            rows = connection.execute(_DEPLOYMENTS_QUERY).all()
        return {game: _build_deployment(game, rows) for game in GAMES}

    def get_rollback_target(self, game: str) -> str:
        """Return the model that a rollback would make live, or ''."""
        with self._database.begin_read() as connection:
            return "".join(f"{game}/{row.version}" for row in _read_last_promotions(connection, game)[1:])

    def list_models(self) -> ModelList:
        """Return every game's deployment, and every model, newest first."""
        deployments = list(self.get_deployments().values())
        columns = [column for column in models_table.c if column.name != "manifest"]
        with self._database.begin_read() as connection:
            rows = connection.execute(sa.select(*columns).order_by(models_table.c.created_at.desc())).all()
        return ModelList(
            deployments,
            [
                ModelInfo(
                    f"{row.game}/{row.version}",
                    row.origin,
                    row.status,
                    row.verdict,
                    row.sha256,
                    datetime.fromtimestamp(row.created_at / 1e6, UTC),
                )
                for row in rows
            ],
        )

    def get_creation_time_seconds(self, name: str) -> float:
        """Return when `name` was registered, in seconds since the epoch."""
        with self._database.begin_read() as connection:
            created_at: int = connection.execute(
                sa.select(models_table.c.created_at).where(_build_model_condition(models_table, name))
            ).scalar_one()
        return created_at / 1e6

    def get_manifest(self, name: str) -> Manifest:
        """Return the manifest of `name`. Raises ModelError if it is corrupt or incompatible."""
        self._register_bundled_models()
        with self._database.begin_read() as connection:
            row = connection.execute(
                sa.select(models_table).where(_build_model_condition(models_table, name))
            ).first()
        if row is None:
            raise NotFoundError(f"the registry has no model {name}")
        if _hash_manifest(row.manifest) != row.sha256:
            raise ModelError(f"the manifest of {name} does not match its hash")
        manifest = Manifest.model_validate_json(row.manifest)
        manifest.verify_compatibility(_parse_model_name(name)[0], name)
        return manifest

    def get_evaluation_results(self, name: str) -> list[MatchResult]:
        """Return the result of the trainer's evaluation match of `name`, as a list of at most one."""
        with self._database.begin_read() as connection:
            text = connection.scalar(
                sa.select(models_table.c.result).where(_build_model_condition(models_table, name))
            )
        return [MatchResult.model_validate_json(text)] if text else []

    def read_model_files(self, name: str) -> ModelFiles:
        """Read every file of `name`, or raise ModelError if one is corrupt. `load_model` reads fewer."""
        manifest = self.get_manifest(name)
        return self.store.read_files(manifest, manifest.get_file_keys(GAMES[manifest.game]))

    def load_model(self, name: str) -> Model:
        """Open `name` in this process, reading only the files of the fastest precision on this CPU."""
        game, manifest = _parse_model_name(name)[0], self.get_manifest(name)
        return open_model(game, self.store.read_files(manifest, select_fastest_files(game, manifest)))

    def add_model(
        self, files: ModelFiles, origin: ModelOrigin = "added", *, candidate: bool = False, pin: bool = False
    ) -> str:
        """Validate and register a model, and return its name.

        A `candidate` is queued for the trainer's evaluation. With `pin`, the model goes live at once, pinned.
        """
        load_and_validate_model(GAMES[files.manifest.game], files, "the model")
        self._register_bundled_models()
        with self._database.begin_write("models") as connection:
            name = _insert_model(connection, files, origin)[0]
            if pin:
                _push_promotion(connection, name, pinned=True)
            if candidate and name != _read_deployment(connection, files.manifest.game).live:
                _set_status(connection, name, "candidate")
            return name

    def _validate_model(self, name: str) -> str:
        """Verify every file's hash, run the smallest precision, and return the game's name.

        `add_model` has already run the larger precisions, which may not fit in a gateway's memory.
        """
        game, manifest = _parse_model_name(name)[0], self.get_manifest(name)
        file_keys = manifest.get_file_keys(game)
        smallest_keys = select_onnx_files(file_keys, int8=True).values()
        for file_key in file_keys:
            if file_key not in smallest_keys:
                self.store.verify_file(manifest, file_key)
        load_and_validate_model(game, self.store.read_files(manifest, smallest_keys), name)
        return game.name

    def promote_model(self, name: str, *, pin: bool = False) -> Lineup:
        """Make `name` live. With `pin`, neither the trainer nor a new bundled model replaces it."""
        game = self._validate_model(name)
        with self._database.begin_write("models") as connection:
            _push_promotion(connection, name, pin)
            return _read_deployment(connection, game)

    def set_canary(self, name: str, fraction: float) -> Lineup:
        """Route `fraction` of the games to `name`. A `fraction` of 0 ends the game's canary."""
        if not 0 <= fraction <= 1:
            raise InvalidRequestError("share", f"must be from 0 to 1, not {fraction}")
        game, version = _parse_model_name(name)
        if fraction:
            self._validate_model(name)
        self._register_bundled_models()
        with self._database.begin_write("models") as connection:
            if fraction and _read_last_promotions(connection, game.name)[0].version == version:
                raise InvalidRequestError("version", f"{name} is already live")
            connection.execute(sa.delete(canaries_table).where(canaries_table.c.game == game.name))
            if fraction:
                connection.execute(
                    sa.insert(canaries_table).values(game=game.name, version=version, share=fraction)
                )
                _accept_model(connection, name)
            return _read_deployment(connection, game.name)

    def offer_model(self, name: str, *, withdraw: bool = False) -> Lineup:
        """Allow requests to select the model by `name`, or with `withdraw` disallow it."""
        game, version = _parse_model_name(name)
        if not withdraw:
            self._validate_model(name)
        self._register_bundled_models()
        with self._database.begin_write("models") as connection:
            connection.execute(sa.delete(offers_table).where(_build_model_condition(offers_table, name)))
            if not withdraw:
                if len(_read_deployment(connection, game.name).offered) >= MAX_OFFERED_MODELS:
                    raise ModelError(
                        f"{game.name} has the maximum of {MAX_OFFERED_MODELS} offered models; withdraw one"
                    )
                connection.execute(sa.insert(offers_table).values(game=game.name, version=version))
                _accept_model(connection, name)
            return _read_deployment(connection, game.name)

    def roll_back(self, name: str) -> Lineup:
        """Undo the promotion of `name`, which must be live."""
        game = _parse_model_name(name)[0].name
        if self.get_deployment(game).live == name and (rollback_target := self.get_rollback_target(game)):
            self._validate_model(rollback_target)
        with self._database.begin_write("models") as connection:
            live_promotion, *earlier_promotions = _read_last_promotions(connection, game)
            if name != f"{game}/{live_promotion.version}":
                raise ModelError(f"{name} is not live; {game}/{live_promotion.version} is")
            if not earlier_promotions:
                raise ModelError(f"{name} is the first promoted model, so there is no rollback target")
            connection.execute(sa.delete(promotions_table).filter_by(game=game, height=live_promotion.height))
            connection.execute(
                sa.delete(canaries_table).filter_by(game=game, version=earlier_promotions[0].version)
            )
            _accept_model(connection, f"{game}/{earlier_promotions[0].version}")
            return _read_deployment(connection, game)

    def list_candidates(self, game: str) -> list[str]:
        """Return the candidates of `game` that await evaluation, oldest first."""
        query = sa.select(models_table.c.version).where(
            models_table.c.game == game, models_table.c.status == "candidate"
        )
        with self._database.begin_read() as connection:
            return [
                f"{game}/{version}" for version in connection.scalars(query.order_by(models_table.c.version))
            ]

    def accept_candidate(self, name: str, evaluation_summary: str, result: MatchResult) -> bool:
        """Promote a candidate and return True, unless `result.opponent` is pinned or no longer live."""
        with self._database.begin_write("models") as connection:
            deployment = _read_deployment(connection, _parse_model_name(name)[0].name)
            if deployment.live != result.opponent or deployment.pinned:
                return False
            _push_promotion(connection, name, pinned=False)
            connection.execute(
                sa.update(models_table)
                .where(_build_model_condition(models_table, name))
                .values(_build_evaluation_columns(evaluation_summary, result))
            )
            return True

    def reject_candidate(self, name: str, evaluation_summary: str, result: MatchResult | None = None) -> None:
        """Reject a candidate. Of the trained ones, the newest RETAINED_REJECTED_MODEL_COUNT keep files.

        So does a canary, an offered model and every model in the promotion stack.
        """
        game = _parse_model_name(name)[0].name
        rejected_versions = sa.select(models_table.c.version).filter_by(
            game=game, origin="trained", status="rejected"
        )
        with self._database.begin_write("models") as connection:
            is_candidate = _build_model_condition(models_table, name) & (models_table.c.status == "candidate")
            connection.execute(
                sa.update(models_table)
                .where(is_candidate)
                .values(status="rejected", **_build_evaluation_columns(evaluation_summary, result))
            )
            expired_versions = rejected_versions.order_by(models_table.c.version.desc()).offset(
                RETAINED_REJECTED_MODEL_COUNT
            )
            connection.execute(
                sa.delete(networks_table).where(
                    networks_table.c.game == game,
                    networks_table.c.version.in_(expired_versions),
                    *(
                        networks_table.c.version.not_in(sa.select(table.c.version).filter_by(game=game))
                        for table in (promotions_table, canaries_table, offers_table)
                    ),
                )
            )
