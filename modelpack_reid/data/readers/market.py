"""Reader for Market-1501 (Zheng et al. 2015): `bounding_box_train/0002_c1s1_000451_03.jpg`.

DukeMTMC-reID, DukeMTMC-VideoReID, CUHK03-NP and VeRi-776 use the same naming scheme.
"""

import re
from posixpath import basename

from modelpack_reid.data.readers.naming import JUNK_IMAGES, parse_camera, parse_market_name
from modelpack_reid.data.readers.subsets import SubsetPath, find_subset_paths, strip_common_root
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample

_REDUNDANT_FILE = re.compile(
    r"(^|/)(gt_query/[^/]+|name_(train|test|query)\.txt|(train|test)_label\.xml|(gt|jk)_index\w*\.txt"
    r"|test_track\w*\.txt|list_(color|type)\.txt|camera_(id|dist)\.txt|images_\w+\.txt)$",
    re.IGNORECASE,
)
"""Files of Market-1501, VeRi-776 and CVAT's export whose identities, cameras and splits the image names also give."""


def read_market1501(tree: DatasetTree) -> list[Sample] | None:
    """Read crops that are named `IDENTITY_cCAMERA_...`; None unless most images have such names."""
    if tree.description_name:
        return None

    subset_paths = find_subset_paths(tree, tree.image_names) or strip_common_root(tree.image_names)
    flat_names = [name for name, path in subset_paths.items() if not path.directories]
    nested_names = [name for name, path in subset_paths.items() if path.split and path.directories]

    # If all images are in IDENTITY/ directories, the directory reader applies, whatever their file names.
    has_flat_market_names = any(parse_market_name(basename(name)) for name in flat_names)
    if not has_flat_market_names and not all(_is_tracklet_path(subset_paths[name]) for name in nested_names):
        return None

    samples = []
    unmatched_names = []
    junk_names = []
    for name in sorted([*flat_names, *nested_names]):
        file_name = basename(name)
        market_name = parse_market_name(file_name)
        if market_name is None:
            unmatched_names.append(name)
        elif market_name.is_junk:
            junk_names.append(name)
        else:
            path = subset_paths[name]
            annotation = Annotation(identity=market_name.identity)
            camera = parse_camera(file_name)
            samples.append(Sample(tree.get_image_file(name), (annotation,), path.split, path.role, camera))
    if len(samples) <= len(unmatched_names):
        return None

    multi_query_names = [name for name in tree.image_names if "gt_bbox/" in name and name not in subset_paths]
    tree.report_files("images are not named IDENTITY_cCAMERA_..., and are skipped", unmatched_names)
    tree.exclude_files(JUNK_IMAGES, junk_names)
    tree.exclude_files("images are in gt_bbox/, for multi-query evaluation", multi_query_names)
    tree.mark_as_read(filter(_REDUNDANT_FILE.search, tree.non_image_names))
    return samples


def _is_tracklet_path(path: SubsetPath) -> bool:
    """Return whether the directories are DukeMTMC-VideoReID's IDENTITY/TRACKLET/."""
    return len(path.directories) == 2 and "".join(path.directories).isdigit()
