"""Conversion of pretrained checkpoints to this package's tensor names and layouts."""

import re

from modelpack_reid.models.types import NamedArrays

DETR_BACKBONE_PREFIX = "model.backbone.conv_encoder.model."
BATCH_NORM_WEIGHT_NAMES = {"weight": "scale", "bias": "offset", "running_mean": "mean", "running_var": "variance"}

DINOV2_RENAMES = {
    r"^encoder\.layer\.": "blocks.",
    r"\.attention\.output\.dense": ".projection",
    r"\.attention\.attention|\.mlp(?=\.)": "",
    r"\.layer_scale1\.lambda1": "/attention_scale",
    r"\.layer_scale2\.lambda1": "/mlp_scale",
    r"^layernorm": "norm",
    r"(norm\d?)\.weight": r"\1/scale",
    r"(norm\d?)\.bias": r"\1/offset",
    r"^embeddings\.patch_embeddings\.projection": "tokens",
    r"\.weight": "/kernel",
    r"\.bias": "/bias",
}
"""The substitutions, in order, from the keys of the Transformers library to this package's tensor names."""


def convert_pytorch_cnn_weights(state_dict: NamedArrays) -> NamedArrays:
    """Convert the convolutions and batch norms of a timm CNN, or of DETR's backbone."""
    converted = {}
    for name, array in state_dict.items():
        layer_name, _, weight_name = name.removeprefix(DETR_BACKBONE_PREFIX).rpartition(".")
        if array.ndim == 4:
            converted[f"{layer_name}/kernel"] = array.transpose(2, 3, 1, 0)  # OIHW to HWIO.
        elif weight_name in BATCH_NORM_WEIGHT_NAMES:
            converted[f"{layer_name}/{BATCH_NORM_WEIGHT_NAMES[weight_name]}"] = array
    return converted


def convert_dinov2_weights(state_dict: NamedArrays) -> NamedArrays:
    """Convert a DINOv2 checkpoint of the Transformers library."""
    converted = {}
    for name, array in state_dict.items():
        for pattern, replacement in DINOV2_RENAMES.items():
            name = re.sub(pattern, replacement, name)
        converted[name] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T

    if {"embeddings.cls_token", "embeddings.position_embeddings"} <= state_dict.keys():
        [positions] = state_dict["embeddings.position_embeddings"]
        converted["tokens/class_token"] = state_dict["embeddings.cls_token"].ravel() + positions[0]
        converted["tokens/positions"] = positions[1:].ravel()
    return converted
