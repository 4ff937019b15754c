"""Which unused models the reconciler unloads while another step fails."""

import contextlib
from unittest.mock import Mock

import pytest

from kibitz import Lineup
from kibitz.errors import DatabaseError, UnavailableError
from kibitz.games.registry import GAMES
from kibitz.models.manifest import ModelFiles
from kibitz_services.inference import reconciler
from kibitz_services.runtime.settings import Settings

UNUSED_MODEL = "kibitz_doudizhu_9_unused"


@pytest.mark.parametrize(
    ("failure", "is_unloaded"), [("none", True), ("canary", True), ("live", False), ("database", False)]
)
def test_unused_model_is_unloaded_only_if_live_models_are_loaded(tmp_path, monkeypatch, failure, is_unloaded):
    monkeypatch.setattr(reconciler, "UNLOAD_DELAY_SECONDS", 0)
    monkeypatch.setattr(reconciler, "GAMES", {"doudizhu": GAMES["doudizhu"]})
    manifest = ModelFiles.read(GAMES["doudizhu"]).manifest
    failing_version = {"live": 1, "canary": 2}.get(failure)

    def load_model(name):
        if name.startswith(f"kibitz_doudizhu_{failing_version}_"):
            raise UnavailableError("injected")

    triton = Mock(load_model=load_model, list_loaded_models=lambda: {UNUSED_MODEL})
    registry = Mock(
        get_rollback_target=lambda _: "",
        get_manifest=lambda name: manifest.model_copy(update={"version": int(name[-1])}),
    )
    registry.get_deployments.return_value = {"doudizhu": Lineup("doudizhu", "doudizhu/1", "doudizhu/2", 0.5)}
    if failure == "database":
        registry.get_deployments.side_effect = DatabaseError("injected")
    (tmp_path / UNUSED_MODEL).mkdir()
    with contextlib.nullcontext() if failure == "none" else pytest.raises(UnavailableError, match="injected"):
        reconciler.Reconciler(registry, triton, tmp_path, Settings()).reconcile()
    assert (triton.unload_model.called, (tmp_path / UNUSED_MODEL).exists()) == (is_unloaded, not is_unloaded)
