"""Reading model files from the registry: only the required ones, in chunks, with verified hashes."""

import contextlib
import random
import tracemalloc

import pytest
import sqlalchemy as sa

from kibitz import ModelError
from kibitz.adapters.triton import get_triton_model_names
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.go.game import GO
from kibitz.games.go.katago import family
from kibitz.games.go.katago.export.importer import import_network
from kibitz.games.go.katago.family import ORIGINAL_FILE_NAME
from kibitz.models.manifest import ModelFiles
from kibitz.storage import blobs, schema
from kibitz.storage.database import Database
from kibitz.storage.model_store import ModelStore
from kibitz.storage.registry import ModelRegistry
from kibitz_services.console.beliefs import BeliefPredictor
from kibitz_services.inference.reconciler import Reconciler
from kibitz_services.runtime.settings import Settings
from tests.support.katago_files import write_network_file

MIB = 1 << 20


@pytest.fixture
def database(location):
    """With one connection, as the chart gives to the Triton sidecar and to search."""
    with contextlib.closing(Database(location, pool_size=1)) as opened_database:
        yield opened_database


@pytest.fixture
def registry(database):
    return ModelRegistry(database)


@pytest.fixture(scope="module")
def katago_files(tmp_path_factory):
    return import_network(write_network_file(tmp_path_factory.mktemp("katago"), 8))


@pytest.fixture
def go_file_reads(monkeypatch):
    """The key of every Go file that is read from the database."""
    file_keys, stream_file = [], ModelStore._stream_file

    def record_read(store, manifest, file_key, consume_chunk):
        if manifest.game == GO.name:
            file_keys.append(file_key)
        stream_file(store, manifest, file_key, consume_chunk)

    monkeypatch.setattr(ModelStore, "_stream_file", record_read)
    return file_keys


def overwrite_file(database, file_key, content):
    with database.begin_write() as connection:
        connection.execute(sa.update(schema.networks_table).filter_by(name=file_key).values(content=content))


def insert_blob(database, name, content):
    with database.begin_write() as connection:
        connection.execute(
            sa.insert(schema.networks_table).values(game="go", version=1, name=name, content=content)
        )


def stream_named_blob(database, name, consume_chunk):
    with database.begin_read() as connection:
        blobs.stream_blob(
            connection, schema.networks_table.c.content, schema.networks_table.c.name == name, consume_chunk
        )


@pytest.mark.parametrize("alphabet_size", [1, 256], ids=["compressible", "incompressible"])
def test_stream_blob_returns_every_byte_in_order(database, monkeypatch, alphabet_size):
    chunk_size, rng = 4096, random.Random(0)
    monkeypatch.setattr(blobs, "CHUNK_BYTES", chunk_size)
    for size in (0, 1, chunk_size - 1, chunk_size, chunk_size + 1, *rng.sample(range(50 * chunk_size), 5)):
        values = bytearray(rng.choices(range(alphabet_size), k=size))
        values[::500] = rng.randbytes(len(values[::500]))
        insert_blob(database, str(size), bytes(values))
        chunks = []
        stream_named_blob(database, str(size), chunks.append)
        assert chunks == [values[start : start + chunk_size] for start in range(0, size, chunk_size)]


def test_download_file_uses_constant_memory(database, tmp_path):
    content = random.Random(0).randbytes(24 * MIB)
    manifest = ModelFiles(ModelFiles.read(GO).manifest, {"board": content}).build_manifest_with_hashes(1)
    insert_blob(database, "board", content)
    tracemalloc.start()
    try:
        ModelStore(database).download_file(manifest, "board", tmp_path / "model.onnx")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "model.onnx").read_bytes() == content
    assert peak_bytes < 6 * MIB


def test_download_file_keeps_the_existing_file_when_the_hash_differs(registry, database, tmp_path):
    manifest, output_directory = (
        registry.get_manifest(registry.get_deployment("go").live),
        tmp_path / "repository",
    )
    output_directory.mkdir()
    (output_directory / "model.onnx").write_bytes(b"previous")
    overwrite_file(database, "board", b"corrupt")
    with pytest.raises(ModelError, match=r"board\.onnx does not match the hash"):
        registry.store.download_file(manifest, "board", output_directory / "model.onnx")
    assert [path.read_bytes() for path in output_directory.iterdir()] == [b"previous"]


def test_export_model_writes_all_files_or_none(registry, database, tmp_path):
    manifest = registry.get_manifest(registry.get_deployment("doudizhu").live)
    registry.store.export_model(manifest, tmp_path / "complete")
    assert ModelFiles.read(DOUDIZHU, tmp_path / "complete") == ModelFiles.read(DOUDIZHU)
    overwrite_file(database, "value", b"corrupt")
    with pytest.raises(ModelError, match="hash"):
        registry.store.export_model(manifest, tmp_path / "incomplete")
    assert not (tmp_path / "incomplete").exists()


@pytest.mark.parametrize(
    ("prefers_int16", "expected_key"), [(False, "katago_int8"), (True, ORIGINAL_FILE_NAME)]
)
def test_load_model_reads_one_precision(
    registry, katago_files, go_file_reads, monkeypatch, prefers_int16, expected_key
):
    name = registry.add_model(katago_files)
    monkeypatch.setattr(family, "is_int16_faster", lambda: prefers_int16)
    model = registry.load_model(name)
    assert sorted(go_file_reads) == sorted([expected_key, "expert", "gate"])
    assert isinstance(model.runtime, family.Int16Runtime) == prefers_int16


@pytest.mark.parametrize("file_key", ["katago", "katago_int8", ORIGINAL_FILE_NAME])
def test_promote_verifies_every_precision(registry, database, katago_files, file_key):
    name = registry.add_model(katago_files)
    overwrite_file(database, file_key, b"corrupt")
    with pytest.raises(ModelError, match=f"{file_key}.* does not match the hash"):
        registry.promote_model(name)


def test_beliefs_read_one_file_per_live_model(registry, katago_files, go_file_reads):
    predictor, position = (
        BeliefPredictor(registry),
        {"record": {"go": {"size": 9, "moves": ["E5", "resign"]}}},
    )
    for ply in (0, 1):
        predictor.predict_beliefs(position | {"ply": ply})
    registry.add_model(katago_files, pin=True)
    assert len(predictor.predict_beliefs(position | {"ply": 1})["ownership"]) == 81
    assert go_file_reads == ["board_int8", "katago_int8"]


@pytest.mark.parametrize(
    ("device", "expected_keys"),
    [("cpu", ["katago_int8", "board_int8"]), ("gpu", ["katago", "board", "katago_int8", "board_int8"])],
)
def test_reconciler_reads_only_served_precision(
    registry, katago_files, go_file_reads, tmp_path, device, expected_keys
):
    name, errors = registry.add_model(katago_files, pin=True), []
    Reconciler(registry, None, tmp_path, Settings(triton_device=device))._write_desired_models(errors)
    assert (errors, sorted(go_file_reads)) == ([], sorted([*expected_keys, *["expert", "gate"] * 2]))
    base_name = get_triton_model_names(registry.get_manifest(name))["katago"]
    assert (tmp_path / base_name / "1/model.onnx").read_bytes() == katago_files.networks["katago_int8"]
    fixed_shape_paths = tmp_path.glob(f"{base_name}_*/1/model.onnx")
    is_float_copy = [path.read_bytes() == katago_files.networks["katago"] for path in fixed_shape_paths]
    assert is_float_copy == [True] * (6 if device == "gpu" else 0)
