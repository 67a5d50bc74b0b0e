"""Reading an `--augmentation` file: a pipeline that `albumentations.save` wrote, as JSON or YAML."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelpack_reid.errors import UserError
from modelpack_reid.io.text import decode_text

MAX_FILE_BYTES = 2**20
CLASS_KEY = "__class_fullname__"
COMPOSE_TARGET_KEYS = ("bbox_params", "keypoint_params", "additional_targets")
"""The entries of a `Compose` that describe its caller's data. The augmenter has its own."""

SerializedPipeline = dict[str, Any]
"""The result of `albumentations.to_dict`."""


def read_pipeline_file(path: Path) -> SerializedPipeline:
    """Return the pipeline in `path`, without its `COMPOSE_TARGET_KEYS`. This does not import Albumentations.

    Raises:
        UserError: If the file is unreadable, is larger than `MAX_FILE_BYTES`, or is not in Albumentations' format.
    """
    import yaml

    try:
        with path.open("rb") as file:
            text = decode_text(_require_size_limit(file.read(MAX_FILE_BYTES + 1))).strip()
        content = json.loads(text) if text.startswith("{") else yaml.safe_load(text)

        # YAML aliases can expand without limit, so the content is serialised in chunks.
        serialized = bytearray()
        for chunk in json.JSONEncoder().iterencode(content):
            serialized += chunk.encode()
            _require_size_limit(serialized)

        pipeline: SerializedPipeline = {"transform": json.loads(serialized)["transform"]}
        for node in _iterate_transforms(pipeline["transform"]):
            if not isinstance(node[CLASS_KEY], str):
                raise ValueError(f"{CLASS_KEY} is not a string")
            for key in COMPOSE_TARGET_KEYS:
                node.pop(key, None)
        return pipeline
    except OSError as error:
        raise UserError(f"--augmentation={path} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, yaml.YAMLError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"--augmentation={path}: expected JSON or YAML as albumentations.save writes it, but {problem}."
        ) from error


def _iterate_transforms(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a serialised transform and, if it is a composition, all transforms inside it."""
    yield node
    for child in node.get("transforms", ()):
        yield from _iterate_transforms(child)


def _require_size_limit[Content: (bytes, bytearray)](content: Content) -> Content:
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"the pipeline is larger than {MAX_FILE_BYTES:,} bytes")
    return content
