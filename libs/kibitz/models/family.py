"""`ModelFamily`: which networks a kind of model has, and how they become an evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from kibitz.games.contract import Game
    from kibitz.models.architecture import Architecture
    from kibitz.models.card_model import Model, Runtime

DYNAMIC_DIMENSION = -1
Shape = tuple[int, ...]
type OnnxRuntimeFactory = Callable[[dict[str, bytes]], Runtime]
"""Takes ONNX files by network name."""


class Signature(NamedTuple):
    """The tensors of one network. Shapes omit the batch dimension. Every output is float32."""

    inputs: dict[str, tuple[type[np.generic], Shape]]
    outputs: dict[str, Shape]
    supports_batching: bool = True
    """Whether all its tensors share one batch dimension, so that calls can be concatenated."""


class NativeBackend(NamedTuple):
    """Runs some of a model's networks in this process faster than ONNX Runtime does."""

    file_keys: tuple[str, ...]
    """The only files that a model on this backend needs. If they are its networks, any subset can run."""
    create_runtime: Callable[[Mapping[str, bytes], OnnxRuntimeFactory], Runtime]
    """Takes those files by key, and a factory for the networks that it leaves to ONNX Runtime."""


class ModelFamily(ABC):
    """The models of one game whose `Architecture.kind` is in `kinds`."""

    kinds: ClassVar[tuple[str, ...]]
    supports_search_networks: ClassVar[bool] = False
    """Whether `Architecture.search` may be set."""
    extra_files: ClassVar[tuple[str, ...]] = ()
    """The names, with their extensions, of the files that are not ONNX networks."""
    importer: ClassVar[str | None] = None
    """A `module:function` reference that converts another program's network file (a Path) to `ModelFiles`."""

    def get_feature_version(self, game: Game) -> int:
        """Return the version of the input features that this release encodes for the family."""
        return game.feature_version

    @abstractmethod
    def get_signatures(self, game: Game, architecture: Architecture) -> dict[str, Signature]:
        """Return the inputs and outputs of each network, by name."""

    @abstractmethod
    def create_model(self, game: Game, name: str, architecture: Architecture, runtime: Runtime) -> Model:
        """Return the evaluator of the model `name`, whose networks run on `runtime`."""

    def get_native_backend(self, game: Game, architecture: Architecture) -> NativeBackend | None:
        """Return the backend that is faster than ONNX Runtime's int8 on this CPU, if there is one."""
        return None
