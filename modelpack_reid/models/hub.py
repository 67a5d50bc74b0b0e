"""Downloading pretrained weights from the Hugging Face hub, or from their authors' release page."""

import hashlib
import logging
import shutil
import urllib.request
from pathlib import Path
from typing import NamedTuple

from modelpack_reid.errors import UserError
from modelpack_reid.io.cache import get_cache_directory
from modelpack_reid.io.outputs import write_atomically

logger = logging.getLogger(__name__)

HUB_URL_PREFIX = "hf://"
HUB_WEIGHTS_FILE = "model.safetensors"
COCO_REPOSITORY = "facebook/detr-resnet-50"
OSNET_REPOSITORY = "kaiyangzhou/osnet"
IBN_NET_URL = "https://github.com/XingangPan/IBN-Net/releases/download/v1.0/resnet50_ibn_a-d9d0bb7b.pth"
YOLOX_S_SOURCE = "opencv/object_detection_yolox/object_detection_yolox_2022nov.onnx"
YOLOX_NANO_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx"
DOWNLOAD_TIMEOUT_SECONDS = 30
PINNED_REVISIONS = {
    OSNET_REPOSITORY: "a5c5cc037c24235cda3b21085b93ad77c9616224",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    COCO_REPOSITORY: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "timm/mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
"""The commit of each repository that a default or a recipe uses, so that a later upload cannot change results."""
PINNED_DIGESTS = {
    IBN_NET_URL: "d9d0bb7b",
    YOLOX_S_SOURCE: "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
    YOLOX_NANO_URL: "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
}
"""The SHA-256, or its start, of each such file that has no pinned commit."""


class HubSource(NamedTuple):
    """A file on the hub. `revision` is empty if none was requested."""

    repository: str
    filename: str
    revision: str


def parse_hub_source(source: str) -> HubSource:
    """Parse `OWNER/NAME[/FILE][@REVISION]`."""
    location, _, revision = source.partition("@")
    parts = location.split("/", maxsplit=2)
    return HubSource("/".join(parts[:2]), "".join(parts[2:]) or HUB_WEIGHTS_FILE, revision)


def download_weights(source: str, hint: str) -> Path:
    """Return the local path of the weights file of `source`. A cached file is used without network access.

    Args:
        source: `OWNER/NAME[/FILE][@REVISION]` on the hub, by default `HUB_WEIGHTS_FILE` at the pinned revision or,
            without one, on the main branch. Or the URL of a release file.
        hint: A sentence for the error message that says how to proceed without the download.
    """
    if "://" in source:
        if source not in PINNED_DIGESTS:
            raise UserError(f"Expected OWNER/NAME[/FILE][@REVISION] on the hub, got the URL {source}. {hint}")
        return _download_release_file(source, hint)

    path = _download_hub_file(source, hint)
    if source in PINNED_DIGESTS:
        _require_pinned_digest(path, source, hint)
    return path


def download_hub_model(url: str) -> Path:
    """Return the local path of the ONNX file `hf://OWNER/NAME/FILE[@REVISION]`."""
    source = url.removeprefix(HUB_URL_PREFIX)
    if not parse_hub_source(source).filename.lower().endswith(".onnx"):
        raise UserError(f"{url} names no ONNX file. Expected hf://OWNER/NAME/FILE.onnx.")
    return download_weights(source, "Give the path of a copy of that file.")


def _download_hub_file(source: str, hint: str) -> Path:
    # Imported here because the backbone registry imports this module, and edge devices run without the hub client.
    from huggingface_hub import hf_hub_download

    name, filename, requested_revision = parse_hub_source(source)
    revision = requested_revision or PINNED_REVISIONS.get(name)
    try:
        return _find_cached_weights(name, filename, revision) or Path(
            hf_hub_download(name, filename, revision=revision)
        )
    except Exception as error:  # The client raises its own exceptions and those of its HTTP library.
        message = f"The weights {source} cannot be downloaded from huggingface.co ({type(error).__name__})."
        is_pinned = name in PINNED_REVISIONS and not requested_revision
        fallback_path = _find_cached_weights(name, filename, "main") if is_pinned else None
        if fallback_path is None:
            raise UserError(f"{message} {hint}") from error

        cached_revision = fallback_path.parent.name
        logger.warning(f"{message} Using the cached revision {cached_revision} instead of the pinned {revision}.")
        return fallback_path


def _download_release_file(url: str, hint: str) -> Path:
    """Download and cache a file of `PINNED_DIGESTS`."""
    path = get_cache_directory("weights") / Path(url).name
    if path.is_file():
        return path

    with write_atomically(path) as temporary_path:
        try:
            with (
                urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(response, file)
        except OSError as error:
            raise UserError(f"The weights {url} cannot be downloaded ({error}). {hint}") from error
        _require_pinned_digest(temporary_path, url, hint)
    return path


def _require_pinned_digest(path: Path, source: str, hint: str) -> None:
    expected_digest = PINNED_DIGESTS[source]
    with path.open("rb") as file:
        if not hashlib.file_digest(file, "sha256").hexdigest().startswith(expected_digest):
            raise UserError(f"The download of {source} does not have the expected SHA-256 {expected_digest}. {hint}")


def _find_cached_weights(name: str, filename: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(name, filename, revision=revision)
    return Path(cached_path) if isinstance(cached_path, str) else None
