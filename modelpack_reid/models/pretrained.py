"""Loading weights into a network: a pretrained backbone, an earlier run, or another library's checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
from keras import ops

from modelpack_reid.data.samples import normalize_name
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.pytorch_file import is_pytorch_file
from modelpack_reid.models.backbones.yolox_weights import is_onnx_file, read_yolox_file
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.coco import COCO_CLASSES, PERSON_CLASS_NAMES
from modelpack_reid.models.config import NON_LOCAL_PREFIX, Architecture
from modelpack_reid.models.heads.detection import DetectionHead, FeaturePyramid
from modelpack_reid.models.heads.yolox import YoloxHead
from modelpack_reid.models.layers import FRAME_NORM_PREFIX
from modelpack_reid.models.network import Network
from modelpack_reid.models.reid_checkpoints import ReidCheckpoint, read_reid_checkpoint
from modelpack_reid.models.types import ForwardOptions, NamedArrays, Tensor
from modelpack_reid.models.weights import assign_variables, read_safetensors

logger = logging.getLogger(__name__)


def build_checkpoint_network(checkpoint: ReidCheckpoint, architecture: Architecture) -> Network:
    """Build the embedder of another library's checkpoint. `architecture` may differ from its own in the crop shape."""
    network = Network(architecture)
    variables = network.get_named_variables()
    del variables[network.batches_seen.path]
    checkpoint.require_match(_get_shapes(variables), includes_head=True)
    assign_variables(variables, checkpoint.arrays, checkpoint.path)
    return network


def load_pretrained_weights(network: Network, path: Path, source_classes: Sequence[str] = ()) -> None:
    """Load the backbone from `path`, and each head that the file has in the same shape.

    YOLOX also takes the weights of each class that has the same name in `source_classes`, the classes of the run that
    `path` belongs to. An ONNX file with as many classes as COCO is assumed to have those.

    Raises:
        UserError: If the file does not hold the weights of the network's backbone.
    """
    backbone_variables = network.backbone.get_named_variables()
    if is_pytorch_file(path):
        checkpoint = read_reid_checkpoint(path)
        arrays = _add_new_blocks(checkpoint.arrays, backbone_variables)
        shared_variables = {
            name: variable for name, variable in backbone_variables.items() if not name.startswith(FRAME_NORM_PREFIX)
        }
        replace(checkpoint, arrays=arrays).require_match(_get_shapes(shared_variables), includes_head=False)
        has_heads = checkpoint.architecture.neck == network.architecture.neck
    elif is_onnx_file(path):
        arrays = read_yolox_file(path).arrays
        has_heads = False
        source_classes = COCO_CLASSES
    else:
        arrays = read_safetensors(path)
        has_heads = network.batches_seen.path in arrays
        if not has_heads:
            arrays = network.backbone.spec.weight_converter(arrays)
        arrays = _add_new_blocks(arrays, backbone_variables)
    arrays = _map_frame_norms(arrays, is_detection_only=network.architecture.signatures == ("detect",))

    try:
        assign_variables(backbone_variables, arrays, path)
    except UserError as error:
        raise UserError(
            f"{error} Check that it holds weights for --backbone={network.architecture.backbone}."
        ) from error

    if has_heads:
        for head in _list_transferable_heads(network):
            _load_head(head, arrays, path)
    if isinstance(network.detection_head, YoloxHead):
        _load_yolox_head(network.detection_head, arrays, path, network.architecture.classes, source_classes)


def rebuild_batch_norms(network: Network, batch: Mapping[str, Tensor]) -> None:
    """Give weights that came with folded batch norms the statistics of a training batch. No output changes."""
    for signature in network.architecture.signatures:
        images = ops.convert_to_tensor(batch["frames" if signature == "detect" else "crops"])
        network.infer_raw(signature, images, ForwardOptions(rebuilds_statistics=True))


def _load_yolox_head(
    head: YoloxHead, arrays: NamedArrays, path: Path, classes: Sequence[str], source_classes: Sequence[str]
) -> None:
    variables = head.get_named_variables()
    if not arrays.keys() >= variables.keys():
        logger.info(f"The detection head is initialised randomly: {path} has none.")
        return

    class_variables = [variable for level in head.levels for variable in level.class_predictor.variables]
    source_class_count = arrays[class_variables[0].path].shape[-1]
    source_indices = _match_classes(classes, source_classes) if len(source_classes) == source_class_count else {}
    for variable in class_variables:
        values = np.array(variable.numpy())
        values[..., list(source_indices)] = arrays[variable.path][..., list(source_indices.values())]
        arrays = arrays | {variable.path: values}

    assign_variables(variables, arrays, path)
    if source_indices:
        logger.info(f"Pretrained classes: {format_truncated_list([classes[index] for index in source_indices])}.")


def _match_classes(classes: Sequence[str], source_classes: Sequence[str]) -> dict[int, int]:
    """Map the index of each class to that of the source's class of the same name. All names for people are equal."""

    def normalize_class_name(name: str) -> str:
        name = normalize_name(name).replace("_", " ").replace("-", " ")
        return PERSON_CLASS_NAMES[0] if name in PERSON_CLASS_NAMES else name

    source_indices = {normalize_class_name(name): index for index, name in enumerate(source_classes)}
    source_indices |= {name: index for index, name in enumerate(source_classes)}  # An exact match comes first.
    matches = (source_indices.get(name, source_indices.get(normalize_class_name(name))) for name in classes)
    return {index: source_index for index, source_index in enumerate(matches) if source_index is not None}


def _add_new_blocks(arrays: NamedArrays, variables: Mapping[str, keras.Variable]) -> NamedArrays:
    """Add the initial values of the non-local blocks, which are the identity function, if `arrays` has none."""
    if any(name.startswith(NON_LOCAL_PREFIX) for name in arrays):
        return arrays
    return arrays | {
        name: variable.numpy() for name, variable in variables.items() if name.startswith(NON_LOCAL_PREFIX)
    }


def _map_frame_norms(arrays: NamedArrays, *, is_detection_only: bool) -> NamedArrays:
    """Make a checkpoint with or without separate frame batch norms suit a network with or without them."""
    # Where the checkpoint has no frame batch norm, a joint network initialises it from the shared batch norm.
    mapped = {FRAME_NORM_PREFIX + name: array for name, array in arrays.items()} | arrays

    # A detector sees only frames, so it takes a joint checkpoint's frame batch norms.
    if is_detection_only:
        for name, array in arrays.items():
            if name.startswith(FRAME_NORM_PREFIX):
                mapped[name.removeprefix(FRAME_NORM_PREFIX)] = array
    return mapped


def _list_transferable_heads(network: Network) -> list[BaseLayer]:
    """Return the heads that load whole. New data may have other labels, so no classifier is among them."""
    heads: list[BaseLayer] = []
    if network.embedding_head is not None:
        heads.append(network.embedding_head)
    if network.gem_pooling is not None:
        heads.append(network.gem_pooling)
    if isinstance(network.detection_head, DetectionHead):
        heads += [network.detection_head.pyramid, network.detection_head.box_predictor]
    return heads


def _load_head(head: BaseLayer, arrays: NamedArrays, path: Path) -> None:
    variables = head.get_named_variables()
    stored_shapes = {name: array.shape for name, array in arrays.items() if name.startswith(head.name)}
    if stored_shapes and isinstance(head, FeaturePyramid):  # Its finest level may be new, or no longer used.
        variables = {name: variable for name, variable in variables.items() if name in arrays}
        stored_shapes = {name: arrays[name].shape for name in variables}
    if stored_shapes == _get_shapes(variables):
        assign_variables(variables, arrays, path)
    else:
        logger.info(f"The {head.name} head is initialised randomly: {path} has none of the same shape.")


def _get_shapes(variables: Mapping[str, keras.Variable]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(variable.shape) for name, variable in variables.items()}
