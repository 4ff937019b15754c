"""Reads the files of registered models one at a time, in chunks, and verifies their hashes."""

import hashlib
import io
import shutil
from collections.abc import Iterable
from pathlib import Path

import sqlalchemy as sa

from kibitz.errors import ModelError
from kibitz.games.registry import GAMES
from kibitz.models.manifest import Manifest, ModelFiles, get_file_name
from kibitz.storage.blobs import ChunkConsumer, stream_blob
from kibitz.storage.database import Database
from kibitz.storage.schema import networks_table


def _build_model_condition(manifest: Manifest) -> sa.ColumnElement[bool]:
    return (networks_table.c.game == manifest.game) & (networks_table.c.version == manifest.version)


class ModelStore:
    """`manifest` comes from `ModelRegistry.get_manifest`, and `file_key` from `Manifest.get_file_keys`.

    Every method raises ModelError for a file that is missing or does not match its hash.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_file_size(self, manifest: Manifest, file_key: str) -> int:
        """Return the size of the file in bytes, without reading or verifying it."""
        is_file = _build_model_condition(manifest) & (networks_table.c.name == file_key)
        with self._database.begin_read() as connection:
            size = connection.scalar(sa.select(sa.func.length(networks_table.c.content)).where(is_file))
        if size is None:
            raise ModelError(f"the registry has no file {get_file_name(file_key)} of {manifest.name}")
        return int(size)

    def _stream_file(self, manifest: Manifest, file_key: str, consume_chunk: ChunkConsumer) -> None:
        digest = hashlib.sha256()

        def hash_and_consume(chunk: bytes) -> None:
            digest.update(chunk)
            consume_chunk(chunk)

        is_model = _build_model_condition(manifest)
        with self._database.begin_read() as connection:
            if not connection.scalar(sa.select(sa.exists().where(is_model))):
                raise ModelError(f"{manifest.name} was rejected, and its networks are no longer kept")
            is_file = is_model & (networks_table.c.name == file_key)
            stream_blob(connection, networks_table.c.content, is_file, hash_and_consume)
        manifest.verify_digest(file_key, digest.hexdigest(), manifest.name)

    def verify_file(self, manifest: Manifest, file_key: str) -> None:
        self._stream_file(manifest, file_key, lambda _: None)

    def read_file(self, manifest: Manifest, file_key: str) -> bytes:
        buffer = io.BytesIO()
        self._stream_file(manifest, file_key, buffer.write)
        return buffer.getvalue()

    def read_files(self, manifest: Manifest, file_keys: Iterable[str]) -> ModelFiles:
        return ModelFiles(manifest, {key: self.read_file(manifest, key) for key in file_keys})

    def download_file(self, manifest: Manifest, file_key: str, path: Path) -> None:
        """Write the file in constant memory. `path` is replaced only after the hash has been verified."""
        temporary_path = path.with_name(f".{path.name}.partial")
        try:
            with temporary_path.open("wb") as output_file:
                self._stream_file(manifest, file_key, output_file.write)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def export_model(self, manifest: Manifest, output_directory: Path) -> None:
        """Write all files to `output_directory`, which must not exist and is removed again on an error."""
        output_directory.mkdir(parents=True)
        try:
            for file_key in manifest.get_file_keys(GAMES[manifest.game]):
                self.download_file(manifest, file_key, output_directory / get_file_name(file_key))
            manifest.write(output_directory)
        except BaseException:
            shutil.rmtree(output_directory)
            raise
