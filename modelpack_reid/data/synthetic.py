"""A synthetic dataset for the demo and the tests: people with distinct appearances walk past several cameras."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.synthetic_rendering import HORIZON_Y, SCENE_HEIGHT, SCENE_WIDTH, Pedestrian, render_scene
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.vision.types import Box, ImageArray

PERSON_LABEL = "person"
CAR_LABEL = "car"

PEDESTRIANS_PER_SCENE = 3
PEDESTRIAN_HEIGHT_RANGE = (52, 92)
PEDESTRIAN_ASPECT_RATIO = 0.42

CAR_PROBABILITY = 0.6
MIN_CAR_WIDTH = 44
MAX_CAR_WIDTH = 64


@dataclass(frozen=True, slots=True)
class SyntheticScene:
    """An `ImageSource` for one frame, which is rendered each time it is loaded."""

    camera_index: int
    frame_index: int
    pedestrians: tuple[Pedestrian, ...]
    car_boxes: tuple[Box, ...]

    def __str__(self) -> str:
        return f"scene {self.frame_index} of camera {self.camera_index}"

    def load_image(self) -> ImageArray:
        """Render the frame."""
        return render_scene(self.camera_index, self.frame_index, self.pedestrians, self.car_boxes)

    def compute_fingerprint(self) -> int:
        """Return a hash of the scene's parameters."""
        # Model cards and checkpoints store these fingerprints, so the hashed text must not change.
        pedestrians = tuple((pedestrian.person_id, pedestrian.box) for pedestrian in self.pedestrians)
        text = (
            f"Scene(camera={self.camera_index}, moment={self.frame_index}, "
            f"walkers={pedestrians}, cars={self.car_boxes})"
        )
        return compute_hash(text.encode())


def generate_street_scenes(
    identity_counts: tuple[int, int, int] = (150, 24, 48), camera_count: int = 4, frames_per_crossing: int = 2
) -> list[Sample]:
    """Return deterministic frames with boxes, classes and identities. Each person crosses each camera's view once.

    Args:
        identity_counts: The number of people in the training, validation and test splits, which are disjoint.
        camera_count: The number of cameras, each of which records one sequence.
        frames_per_crossing: The number of frames in which a camera shows each person.
    """
    samples: list[Sample] = []
    first_person_id = 0
    for split, identity_count in zip(Split, identity_counts, strict=True):
        for camera_index in range(camera_count):
            rng = np.random.default_rng([first_person_id, camera_index])
            person_ids = (first_person_id + rng.permutation(identity_count)).tolist()

            for start in range(0, identity_count, PEDESTRIANS_PER_SCENE):
                frame_indices = range(len(samples), len(samples) + frames_per_crossing)
                group = person_ids[start : start + PEDESTRIANS_PER_SCENE]
                scenes = _generate_crossing(group, camera_index, frame_indices, rng)
                samples += [_create_sample(scene, split) for scene in scenes]
        first_person_id += identity_count
    return samples


def _generate_crossing(
    person_ids: Sequence[int], camera_index: int, frame_indices: range, rng: np.random.Generator
) -> list[SyntheticScene]:
    """Return consecutive scenes in which each person crosses a separate horizontal segment of the frame."""
    segment_width = SCENE_WIDTH / PEDESTRIANS_PER_SCENE
    is_leftward = camera_index % 2 == 1

    # A taller box is nearer to the camera, so its bottom edge is lower.
    heights = rng.uniform(*PEDESTRIAN_HEIGHT_RANGE, len(person_ids))
    bottoms = HORIZON_Y + 0.7 * heights + rng.uniform(-4, 6, len(person_ids))
    bottoms = np.clip(bottoms, heights, SCENE_HEIGHT - 1)
    car_boxes = _generate_car_boxes(rng)

    scenes = []
    for step, frame_index in enumerate(frame_indices):
        pedestrians = []
        for segment_index, person_id in enumerate(person_ids):
            height = float(heights[segment_index])
            bottom = float(bottoms[segment_index])
            width = height * PEDESTRIAN_ASPECT_RATIO

            progress = (step + rng.random()) / len(frame_indices)
            offset_fraction = 1 - progress if is_leftward else progress
            left = segment_index * segment_width + offset_fraction * (segment_width - width)
            pedestrians.append(Pedestrian(person_id, (left, bottom - height, left + width, bottom), is_leftward))
        scenes.append(SyntheticScene(camera_index, frame_index, tuple(pedestrians), car_boxes))
    return scenes


def _generate_car_boxes(rng: np.random.Generator) -> tuple[Box, ...]:
    """Return the box of one parked car with probability `CAR_PROBABILITY`, and otherwise none."""
    left = rng.uniform(0, SCENE_WIDTH - MAX_CAR_WIDTH)
    width = rng.uniform(MIN_CAR_WIDTH, MAX_CAR_WIDTH)
    box = (left, HORIZON_Y - width * 0.3, left + width, HORIZON_Y + width * 0.15)
    return (box,) if rng.random() < CAR_PROBABILITY else ()


def _create_sample(scene: SyntheticScene, split: Split) -> Sample:
    people = [
        Annotation(label=PERSON_LABEL, identity=f"{pedestrian.person_id:04d}", box=pedestrian.box)
        for pedestrian in scene.pedestrians
    ]
    cars = [Annotation(label=CAR_LABEL, box=box) for box in scene.car_boxes]
    camera = f"cam{scene.camera_index + 1}"
    return Sample(
        image_source=scene,
        annotations=(*people, *cars),
        split=split,
        camera=camera,
        sequence=camera,
        timestamp=float(scene.frame_index),
        labelled_classes=(PERSON_LABEL, CAR_LABEL),
    )
