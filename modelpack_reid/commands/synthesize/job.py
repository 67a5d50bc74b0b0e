"""Writing a copy of a crop dataset in which a GAN has extended each training identity to a target size."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from modelpack_reid.commands.synthesize.report import write_synthesis_report
from modelpack_reid.commands.synthesize.settings import SynthesizeSettings
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.curation.dataset_writer import is_training_crop, open_crops, write_crop_dataset
from modelpack_reid.curation.gan.data import GanDataset
from modelpack_reid.curation.gan.generation import GanSampler
from modelpack_reid.curation.gan.training import GanConfig, train_gan
from modelpack_reid.data.inputs import InMemoryImage
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.splits import filter_by_split, split_validation
from modelpack_reid.devices import select_device
from modelpack_reid.errors import UserError
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.outputs import (
    REPORT_FILE,
    SUMMARY_FILE,
    lock_output_directory,
    require_empty_directory,
    stage_outputs,
)
from modelpack_reid.io.writers import write_json
from modelpack_reid.training.checkpoints import LAST_CHECKPOINT_FILE


def run_synthesis(settings: SynthesizeSettings) -> dict[str, Any]:
    """Train the GAN and write the new dataset. Return the content of summary.json, and `output`."""
    output_directory = settings.output
    assert settings.dataset and output_directory
    if not (settings.resume and (output_directory / LAST_CHECKPOINT_FILE).exists()):
        require_empty_directory(output_directory, "Choose another --output, or add --resume if `synthesize` wrote it.")

    crops = open_crops(settings.dataset, settings.name_pattern)
    training_crops = [crop for crop in crops if is_training_crop(crop)]
    real_crops = [crop for crop in training_crops if not crop.is_generated]
    missing_counts = _count_missing_images(training_crops, real_crops, settings.per_identity)
    if not missing_counts:
        raise UserError(f"Every training identity already has {settings.per_identity} images. Raise --per-identity.")

    # The GAN must not train on the identities that `train` holds out by default. Their appearance would leak into the
    # generated training images.
    default_training_split = filter_by_split(split_validation(crops, TrainSettings.validation_split), Split.TRAIN)
    training_identities = {crop.identity for crop in default_training_split}
    dataset = GanDataset(real_crops, training_identities, settings.crop_shape, settings.seed)
    config = GanConfig(
        total_steps=settings.steps,
        batch_size=settings.batch_size,
        seed=settings.seed,
        data_fingerprint=_compute_data_fingerprint(real_crops, settings),
    )

    with lock_output_directory(output_directory, require_empty=False):
        gan = train_gan(dataset, config, select_device(settings.device, settings.precision), output_directory)
        generated_count = sum(missing_counts.values())
        summary = {
            "identities": len(missing_counts),
            "copied": len(crops),
            "generated": generated_count,
            "steps": gan.state.step,
        }
        with stage_outputs(output_directory) as staging_directory:
            all_crops = chain(crops, _generate_crops(gan.sampler, missing_counts))
            write_crop_dataset(staging_directory, all_crops, len(crops) + generated_count)
            write_json(staging_directory / SUMMARY_FILE, summary)
            write_synthesis_report(staging_directory / REPORT_FILE, settings.dataset, gan, summary)
    return summary | {"output": str(output_directory)}


def _count_missing_images(
    training_crops: Sequence[Sample], real_crops: Sequence[Sample], target_count: int
) -> dict[str | None, int]:
    """Return the number of images to generate for each identity that has a real crop and too few training crops."""
    image_counts = Counter(crop.identity for crop in training_crops)
    return {
        crop.identity: target_count - image_counts[crop.identity]
        for crop in real_crops
        if image_counts[crop.identity] < target_count
    }


def _compute_data_fingerprint(real_crops: Sequence[Sample], settings: SynthesizeSettings) -> str:
    """Hash everything that determines the training batches. Checkpoints store the result, so it must stay stable."""
    labeled_images = [(crop.fingerprint, crop.identity) for crop in real_crops]
    description = ascii((labeled_images, settings.crop_shape, settings.batch_size, settings.seed))
    return str(compute_hash(description.encode()))


def _generate_crops(sampler: GanSampler, image_counts: Mapping[str | None, int]) -> Iterator[Sample]:
    for identity, image_count in image_counts.items():
        for image in sampler.generate_images(identity, image_count):
            yield Sample(InMemoryImage(image), (Annotation(identity=identity),), Split.TRAIN, is_generated=True)
