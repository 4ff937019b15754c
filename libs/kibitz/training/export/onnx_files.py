"""Converts networks to ONNX and back. The ONNX files are a model's only copy of its weights.

torch's exporter takes seconds for each network. Training changes only the weights, so export first tries to
write them into an existing graph, such as the parent model's.
"""

import copy
import logging
import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from kibitz.adapters.onnx_runtime import open_session
from kibitz.games.contract import Game
from kibitz.models.architecture import Architecture
from kibitz.models.family import Signature
from kibitz.models.manifest import ModelFiles
from kibitz.models.registry import get_signatures
from kibitz.training.export.graph_writer import OPSET_VERSION
from kibitz.training.export.onnx_weights import load_weights, replace_weights
from kibitz.training.network_family import ExportSpec, TrainableNetworks
from kibitz.training.registry import get_network_family

OUTPUT_TOLERANCE = 1e-3  # absolute and relative, between the outputs of torch and of ONNX Runtime


def create_networks(game: Game, architecture: Architecture) -> TrainableNetworks:
    """Return randomly initialized networks for `game`. Raises ModelError if their kind is not trainable."""
    networks: TrainableNetworks = get_network_family(game, architecture).create_networks(architecture)
    return networks


def load_networks(files: ModelFiles, game: Game) -> TrainableNetworks:
    """Return the torch networks with the weights of `files`."""
    networks = create_networks(game, files.manifest.architecture)
    for name in get_signatures(game, networks.architecture):
        load_weights(networks.get_submodule(name), files.networks[name])
    return networks


def _trace_network(network: nn.Module, spec: ExportSpec, signature: Signature) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each missing optional package
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            tuple(example.tensor for example in spec.inputs),
            input_names=list(signature.inputs),
            output_names=[*signature.outputs, *spec.training_outputs],
            dynamic_shapes=tuple(example.dynamic_dimensions for example in spec.inputs),
            opset_version=OPSET_VERSION,
            optimize=False,  # the optimizer would drop or merge weights that happen to be zero or equal
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter attaches source paths and stack traces to every element.
    tensors = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for element in (model, graph, *graph.node, *tensors):
        element.ClearField("metadata_props")
    return bytes(model.SerializeToString())


@torch.no_grad()
def _is_equivalent(content: bytes, network: nn.Module, spec: ExportSpec, signature: Signature) -> bool:
    """Return whether the ONNX file `content` and `network` agree on the example inputs."""
    reference = copy.deepcopy(network)
    load_weights(reference, content)  # the file may store them in float16
    tensors = [example.tensor for example in spec.inputs]
    expected = reference(*tensors)
    expected_outputs = expected if isinstance(expected, tuple) else (expected,)
    inputs = {name: tensor.numpy() for name, tensor in zip(signature.inputs, tensors, strict=True)}
    outputs = open_session(content).run(list(signature.outputs), inputs)
    return all(
        np.allclose(output, expected_output.numpy(), OUTPUT_TOLERANCE, OUTPUT_TOLERANCE)
        for output, expected_output in zip(outputs, expected_outputs, strict=False)
    )


def _export_network(
    network: nn.Module, spec: ExportSpec, signature: Signature, templates: Iterable[bytes]
) -> bytes:
    """Reuse the first of the ONNX files `templates` whose graph is that of `network`, or else trace it."""
    for template in templates:
        content = replace_weights(template, network)
        if content and _is_equivalent(content, network, spec, signature):
            return content
    return _trace_network(network, spec, signature)


def export_networks(
    networks: TrainableNetworks, game: Game, parent: ModelFiles | None = None
) -> dict[str, bytes]:
    """Return the ONNX files of `networks` by file key, with any int8 forms.

    The graphs of `parent` are reused where they compute the same function.
    """
    architecture = networks.architecture
    family, signatures = get_network_family(game, architecture), get_signatures(game, architecture)
    cpu_networks = family.create_networks(architecture).eval()  # a copy without the learner's hooks
    cpu_networks.load_state_dict(networks.state_dict())
    specs = family.get_export_specs(architecture)
    files: dict[str, bytes] = {}
    for name, signature in signatures.items():
        templates = [files[other_name] for other_name in files if signatures[other_name] == signature]
        if parent and parent.manifest.architecture.kind == architecture.kind and name in parent.networks:
            templates.append(parent.networks[name])
        files[name] = _export_network(cpu_networks.get_submodule(name), specs[name], signature, templates)
    return family.quantize_files(cpu_networks, files)
