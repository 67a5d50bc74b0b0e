"""Mutation fuzzing: each parser receives mutated copies of a valid input, and must return or raise `UserError`.

For a long search: pytest tests/test_fuzz.py --hypothesis-profile=long
"""

import io
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from modelpack_reid.commands.flags import parse_flags
from modelpack_reid.commands.registry import COMMANDS
from modelpack_reid.curation.decisions import read_decisions
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.data.verification import verify_samples
from modelpack_reid.detectors.mot_file import MotFileDetector
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.embeddings import read_embedding_sets
from modelpack_reid.hosts import get_current_host
from modelpack_reid.identities.gallery_file import read_identity_gallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.files import File
from modelpack_reid.models.config import Architecture
from modelpack_reid.retrieval.gallery import EmbeddingGallery
from modelpack_reid.vision.images import ImageFile, encode_image

EDGE_CASE_TOKENS = [
    *("", " ", "\n", "\r", "\t", "\0", "\ufeff", "\u2028", "²", "٣", "é", "..", "/", "\\"),
    *("-", "0", "-1", "nan", "inf", "1e999", "1e308", "9" * 400, "9" * 5000),
    *("null", "true", "[]", "{}", '""', "[[1]]", "*a", "&a", "!!binary"),
    *"\"',;:#=@<>[]{}",
]


@dataclass(frozen=True)
class FuzzCase:
    """A valid file, the parser that takes its path, and any other files that the parser requires."""

    file_name: str
    content: str | bytes
    parse: Callable[[Path], object]
    other_files: Mapping[str, str] = field(default_factory=dict)


def make_mutation_strategy(content):
    """Return a strategy that replaces, or appends to, one to four tokens of `content`."""
    tokens = re.findall(rb'"\w+"|[\w.]+|.', content, re.DOTALL)
    insertions = st.sampled_from([token.encode() for token in EDGE_CASE_TOKENS] + tokens) | st.binary(max_size=3)
    mutation = st.tuples(st.integers(0, len(tokens) - 1), insertions, st.booleans())

    def apply_mutations(mutations):
        mutated_tokens = list(tokens)
        for index, insertion, is_appended in mutations:
            mutated_tokens[index] = mutated_tokens[index] + insertion if is_appended else insertion
        return b"".join(mutated_tokens)

    return st.lists(mutation, min_size=1, max_size=4).map(apply_mutations)


def make_png():
    return encode_image(Image.new("RGB", (20, 10)), "PNG", quality=100)


def make_zip():
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name in ("ann/a.png", "bob/b.png"):
            archive.writestr(ZipInfo(name), make_png(), ZIP_DEFLATED)
    return buffer.getvalue()


def make_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def parse_dataset(path):
    """Read and verify the dataset that is, or contains, the file `path`."""
    if path.suffix in (".yaml", ".ini") and re.search(rb"[/\\]|\.\.", path.read_bytes()):
        return None  # The file could refer to a directory outside the test's own.

    if path.suffix == ".zip":
        dataset_path = path
    elif path.parent.name in ("gt", "labels"):
        dataset_path = path.parent.parent
    else:
        dataset_path = path.parent
    return verify_samples(read_samples(dataset_path))


def parse_flag_file(command_name, path):
    settings_type = COMMANDS[command_name].SETTINGS
    values = parse_flags(settings_type, [f"--flagfile={path}"])
    return settings_type.from_values(values).format_flags()


def parse_tf_config(path):
    tf_config = path.read_bytes().replace(b"\0", b"").decode(errors="replace")
    with mock.patch.dict(os.environ, TF_CONFIG=tf_config):
        return get_current_host()


def parse_decisions(path):
    return read_decisions(path, [Sample(ImageFile("1.png"), (Annotation(identity="ann"),))])


MODEL_CARD = ModelCard(
    Architecture("resnet18", crop_shape=(64, 32), embedding_dim=128),
    distance="cosine",
    threshold=0.5,
    validation_fingerprints=(1,),
    weights_digest="abc",
)
EMBEDDINGS = np.zeros((1, 128), np.float16)

DARKNET_ROWS = "0 0.5 0.5 0.2 0.2\n0 7 0.5 0.5 0.2 0.2\nperson 0.1 0.1 0.5 0.1 0.3 0.6\n"
MOT_ROWS = "1,1,2,2,5,5,1,1,0.5\n" * 2
YOLO_YAML = "path: .\ntrain: [images]\nval: {images: img1, annotations: labels}\nnames: {0: person}"
COCO_CONTENT = {
    "images": [{"id": 1, "file_name": "images/1.png", "width": 20, "height": 10}],
    "categories": [{"id": 2, "name": "person", "supercategory": "all"}],
    "annotations": [{"id": 3, "image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "iscrowd": 0}],
}
VOC_XML = (
    "<annotation><size><width>20</width><height>10</height></size><object><name>person</name><difficult>0</difficult>"
    "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>8</xmax><ymax>9</ymax></bndbox></object></annotation>"
)
CVAT_XML = (
    '<annotations><image name="1.png" width="20" height="10"><polygon label="person" points="1,1;8,2;5,9"/>'
    '<box label="person" xtl="1" ytl="2" xbr="8" ybr="9" rotation="5"/></image></annotations>'
)
LABEL_STUDIO_REGION = {"x": 1, "y": 2, "width": 30, "height": 40, "rotation": 5, "rectanglelabels": ["person"]}
LABEL_STUDIO_TASK = {
    "data": {"image": "/upload/images/1.png"},
    "annotations": [{"result": [{"id": "a", "value": LABEL_STUDIO_REGION}]}],
}
DATUMARO_CONTENT = {
    "categories": {"label": {"labels": [{"name": "person"}]}},
    "items": [{"id": "images/1", "annotations": [{"type": "bbox", "label_id": 0, "bbox": [1, 2, 3, 4]}]}],
}
SWEEP_FLAGS = "--over=margin=0.3,soft\n--crop-shape 64x32\n--noresume\n--output='~/a b'\n--seed=1"
COUNT_FLAGS = (
    "--input=a\n--line=d@a:1,2,3,4\n--zone=z:0,0,9,0,9,9\n--roi=0,0,50,50@a\n--end=1:30:00\n--begin=2m\n"
    "--start=2027-03-01T09:00\n--normalization=0.5/0.25,0.2,0.2\n--device=gpu:0"
)
TF_CONFIG = {"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}}
IDENTITY_GALLERY_NPZ = make_npz(
    format_version=1,
    origin="abc",
    means=EMBEDDINGS,
    numbers=[1],
    visits=[1],
    last_seen=[0.0],
    next_number=2,
    same=[0.1],
    different=[0.9],
)

FUZZ_CASES = {
    "manifest": FuzzCase(
        "list.csv", "path,identity,camera,split,generated\nimages/1.png,ann,1,train,0\n", parse_dataset
    ),
    "darknet labels": FuzzCase("labels/1.txt", DARKNET_ROWS, parse_dataset),
    "yaml": FuzzCase("data.yaml", YOLO_YAML, parse_dataset, other_files={"labels/1.txt": DARKNET_ROWS}),
    "coco": FuzzCase("notes.json", json.dumps(COCO_CONTENT), parse_dataset),
    "voc": FuzzCase("1.xml", VOC_XML, parse_dataset),
    "mot": FuzzCase("gt/gt.txt", MOT_ROWS, parse_dataset),
    "mot header": FuzzCase("gt/gt.txt", ',frame,id,x1,y1,x2,y2,class\n0,1,1,2,2,"7,5",7,person\n', parse_dataset),
    "cvat": FuzzCase("annotations.xml", CVAT_XML, parse_dataset),
    "label studio": FuzzCase("export.json", json.dumps([LABEL_STUDIO_TASK]), parse_dataset),
    "datumaro": FuzzCase("default.json", json.dumps(DATUMARO_CONTENT), parse_dataset),
    "split list": FuzzCase("train.txt", "images/1.png 0 1\nC:/old/img1/1.png 1 2\n", parse_dataset),
    "seqinfo": FuzzCase(
        "seqinfo.ini", "[Sequence]\nimDir=img1\nframeRate=25\n", parse_dataset, other_files={"gt/gt.txt": MOT_ROWS}
    ),
    "zip": FuzzCase("set.zip", make_zip(), parse_dataset),
    "detections": FuzzCase("det.txt", MOT_ROWS, lambda path: MotFileDetector(File(str(path)))),
    "decisions": FuzzCase(
        "decisions.csv", "path,decision,left,top,right,bottom\n1.png,crop,1,2,8,9\n", parse_decisions
    ),
    "sweep flags": FuzzCase("sweep.flags", SWEEP_FLAGS, partial(parse_flag_file, "sweep")),
    "count flags": FuzzCase("count.flags", COUNT_FLAGS, partial(parse_flag_file, "count")),
    "tf config": FuzzCase("tf_config.json", json.dumps(TF_CONFIG), parse_tf_config),
    "model card": FuzzCase(
        "model.json", MODEL_CARD.to_json(), lambda path: ModelCard.read(path.parent).get_provenance()
    ),
    "embeddings": FuzzCase(
        "embeddings.npz", make_npz(query=[[1.0]], gallery=[[2.0]], query_ids=[1], gallery_ids=[1]), read_embedding_sets
    ),
    "embedding gallery": FuzzCase(
        "gallery.npz",
        make_npz(format_version=1, origin="abc", embeddings=EMBEDDINGS, paths=["a"]),
        lambda path: EmbeddingGallery.read(path, MODEL_CARD),
    ),
    "identity gallery": FuzzCase(
        "memory.npz", IDENTITY_GALLERY_NPZ, lambda path: read_identity_gallery(path, MODEL_CARD)
    ),
}


@pytest.mark.parametrize("case", FUZZ_CASES.values(), ids=FUZZ_CASES)
def test_parser_returns_or_raises_user_error_for_mutated_input(tmp_path, case):
    files = {"images/1.png": make_png(), "img1/1.png": make_png(), case.file_name: case.content, **case.other_files}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    path = tmp_path / case.file_name
    assert case.parse(path)

    @given(make_mutation_strategy(path.read_bytes()))
    def parse_mutated_file(content):
        path.write_bytes(content)
        with suppress(UserError):
            case.parse(path)

    parse_mutated_file()
