"""A conditional GAN based on pix2pix (Isola et al. 2017), which renders an edge map in the colours of reference crops.

Images are RGB, `[batch, height, width, 3]`, from 0 to 255, with sides that are multiples of 16. The strings that name
layers and weights form the tensor names in checkpoints, and must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor

KERNEL_SIZE = 3
APPEARANCE_CHANNELS = 48
CELL_CHANNELS = 12
"""The channels of an RGB image after `space_to_depth`."""
NORM_MOMENTUM = 0.9
RECONSTRUCTION_LOSS_WEIGHT = 10.0
FEATURE_MATCHING_LOSS_WEIGHT = 5.0


class ConvStack(BaseLayer):
    """Convolutions with batch norm and ReLU. `channels` lists the input channels, then each layer's output channels."""

    def __init__(self, name: str, channels: Sequence[int]) -> None:
        super().__init__(name)
        self.convs = [
            ConvBatchNorm(f"{name}.conv{index}", f"{name}.bn{index}", in_channels, out_channels, KERNEL_SIZE)
            for index, (in_channels, out_channels) in enumerate(pairwise(channels))
        ]

    def call(self, x: Tensor, options: ForwardOptions, stride: int = 1) -> Tensor:
        """Apply the convolutions. Only the first one uses `stride`."""
        for index, conv in enumerate(self.convs):
            x = ops.relu(conv(x, options=options, stride=stride if index == 0 else 1))
        return x


class GanConv(BaseLayer):
    """A convolution with a bias and no normalisation. `gain` scales the standard deviation of the initial kernel."""

    def __init__(self, name: str, in_channels: int, out_channels: int, gain: float = 1.0) -> None:
        super().__init__(name)
        kernel_shape = (KERNEL_SIZE, KERNEL_SIZE, in_channels, out_channels)
        fan_in = KERNEL_SIZE * KERNEL_SIZE * in_channels
        self.kernel = self.create_weight("kernel", kernel_shape, std=gain * fan_in**-0.5)
        self.bias = self.create_weight("bias", (out_channels,))

    def call(self, x: Tensor, stride: int = 1, freeze_weights: bool = False) -> Tensor:
        """Convolve `x`. With `freeze_weights`, gradients reach `x` but not the kernel or the bias."""
        kernel = ops.cast(self.kernel, x.dtype)
        bias = ops.cast(self.bias, x.dtype)
        if freeze_weights:
            kernel = ops.stop_gradient(kernel)
            bias = ops.stop_gradient(bias)
        return ops.conv(x, kernel, stride, "same") + bias


class Generator(BaseLayer):
    """A U-Net over an edge map, conditioned on the appearance of reference crops.

    It runs at half resolution, and each output cell gives 2x2 pixels.
    """

    def __init__(self) -> None:
        super().__init__("painter")
        self.appearance_encoder = [
            ConvStack("look0", (CELL_CHANNELS, 24)),
            ConvStack("look1", (24, 48)),
            ConvStack("look2", (48, APPEARANCE_CHANNELS)),
        ]
        self.edge_encoder = [ConvStack("down0", (1, 16)), ConvStack("down1", (16, 48)), ConvStack("down2", (48, 96))]
        self.bottleneck = ConvStack("middle", (96 + 2 * APPEARANCE_CHANNELS, 96, 96, 96))
        self.decoder = [ConvStack("up1", (96 + 48, 64, 48)), ConvStack("up0", (48 + 16, 32))]
        self.output_conv = GanConv("colours", 32, CELL_CHANNELS, gain=0.3)

    def call(self, edge_maps: Tensor, references: Tensor, options: ForwardOptions) -> Tensor:
        """Generate images with values from -1 to 1.

        Args:
            edge_maps: `[batch, height / 2, width / 2, 1]`.
            references: `[batch, reference_count, height, width, 3]`, from 0 to 255.
            options: The precision and the batch norm mode.
        """
        reference_count = references.shape[1]
        x = ops.cast(edge_maps, options.precision)
        flat_references = ops.reshape(references, (-1, *references.shape[2:]))
        appearance = space_to_depth(normalize_pixels(flat_references, options.precision))

        skip_features = []
        stages = zip(self.appearance_encoder, self.edge_encoder, strict=True)
        for level, (appearance_stage, edge_stage) in enumerate(stages):
            stride = 1 if level == 0 else 2
            appearance = appearance_stage(appearance, options=options, stride=stride)
            x = edge_stage(x, options=options, stride=stride)
            skip_features.append(x)

        # Averaging over the references and the width keeps the vertical position of each feature, but not the pose.
        appearance = ops.reshape(appearance, (-1, reference_count, *appearance.shape[1:]))
        row_appearance = ops.mean(appearance, axis=(1, 3))[:, :, None]
        global_appearance = ops.mean(row_appearance, axis=1, keepdims=True)
        conditioning = [ops.zeros_like(x[..., :1]) + features for features in (row_appearance, global_appearance)]
        x = self.bottleneck(ops.concatenate([x, *conditioning], axis=-1), options=options)

        for stage, skip in zip(self.decoder, reversed(skip_features[:-1]), strict=True):
            x = stage(ops.concatenate([upsample_nearest(x), skip], axis=-1), options=options)
        return ops.tanh(depth_to_space(self.output_conv(x)))


class DiscriminatorOutput(NamedTuple):
    """The activations of each hidden layer, and a float32 realism score per patch."""

    features: list[Tensor]
    scores: Tensor


class Discriminator(BaseLayer):
    """A patch discriminator, conditioned on the person's mean colour at each height."""

    STRIDES = (2, 2, 1)

    def __init__(self) -> None:
        super().__init__("critic")
        self.convs = [GanConv("critic0", 2 * CELL_CHANNELS, 32), GanConv("critic1", 32, 64), GanConv("critic2", 64, 64)]
        self.score_conv = GanConv("verdict", 64, 1)

    def call(self, images: Tensor, row_colors: Tensor, freeze_weights: bool = False) -> DiscriminatorOutput:
        """Score `images`, from -1 to 1, given `row_colors`, `[batch, height / 2, 1, CELL_CHANNELS]`."""
        x = space_to_depth(images)
        x = ops.concatenate([x, ops.zeros_like(x) + row_colors], axis=-1)

        features = []
        for conv, stride in zip(self.convs, self.STRIDES, strict=True):
            x = ops.leaky_relu(conv(x, stride=stride, freeze_weights=freeze_weights))
            features.append(x)
        scores = ops.cast(self.score_conv(x, freeze_weights=freeze_weights), "float32")
        return DiscriminatorOutput(features, scores)


class Gan(BaseLayer):
    """The generator, the discriminator and their losses."""

    def __init__(self) -> None:
        super().__init__("gan")
        self.generator = Generator()
        self.discriminator = Discriminator()

    def generate_images(self, edge_maps: Tensor, references: Tensor, options: ForwardOptions) -> Tensor:
        """Run the generator, and return uint8 images."""
        images = ops.cast(self.generator(edge_maps, references, options=options), "float32")
        return ops.cast(ops.round(127.5 * (images + 1)), "uint8")

    def call(self, batch: Mapping[str, Tensor], options: ForwardOptions) -> dict[str, Tensor]:
        """Compute the losses for a batch from `GanDataset.make_training_batch`.

        The adversarial losses are least-squares (Mao et al. 2017). Each loss has gradients for only one of the two
        networks, so one update on their sum trains both.

        Returns:
            The weighted sum as `loss`, and the `discriminator`, `generator` and `reconstruction` losses.
        """
        references = batch["references"]
        real_images = normalize_pixels(batch["crops"], options.precision)
        fake_images = self.generator(batch["edge_maps"], references, options=replace(options, momentum=NORM_MOMENTUM))

        row_colors = _compute_row_colors(references, options.precision)
        real_output = self.discriminator(real_images, row_colors)
        detached_fake_output = self.discriminator(ops.stop_gradient(fake_images), row_colors)
        fake_output = self.discriminator(fake_images, row_colors, freeze_weights=True)

        feature_losses = [
            compute_l1_loss(fake_features, ops.stop_gradient(real_features))
            for fake_features, real_features in zip(fake_output.features, real_output.features, strict=True)
        ]
        feature_matching_loss = sum(feature_losses) / len(feature_losses)
        discriminator_loss = ops.mean((real_output.scores - 1) ** 2 + detached_fake_output.scores**2) / 2
        generator_loss = ops.mean((fake_output.scores - 1) ** 2)
        reconstruction_loss = compute_l1_loss(fake_images, real_images)

        total_loss = (
            discriminator_loss
            + generator_loss
            + RECONSTRUCTION_LOSS_WEIGHT * reconstruction_loss
            + FEATURE_MATCHING_LOSS_WEIGHT * feature_matching_loss
        )
        return {
            "loss": total_loss,
            "discriminator": discriminator_loss,
            "generator": generator_loss,
            "reconstruction": reconstruction_loss,
        }


def normalize_pixels(images: Tensor, precision: str) -> Tensor:
    """Map values from 0 to 255 onto -1 to 1, in `precision`."""
    return ops.cast(ops.cast(images, "float32") / 127.5 - 1, precision)


def compute_l1_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean absolute difference, in float32."""
    return ops.mean(ops.abs(ops.cast(predictions - targets, "float32")))


def space_to_depth(x: Tensor) -> Tensor:
    """Halve the height and width of `[batch, height, width, channels]`, moving each 2x2 block into the channels."""
    _, height, width, channels = x.shape
    blocks = ops.reshape(x, (-1, height // 2, 2, width // 2, 2 * channels))
    blocks = ops.transpose(blocks, (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (-1, height // 2, width // 2, 4 * channels))


def depth_to_space(x: Tensor) -> Tensor:
    """Invert `space_to_depth`."""
    _, height, width, channels = x.shape
    blocks = ops.reshape(x, (-1, height, width, 2, channels // 2))
    blocks = ops.transpose(blocks, (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (-1, 2 * height, 2 * width, channels // 4))


def upsample_nearest(x: Tensor) -> Tensor:
    """Double the height and width by nearest-neighbour interpolation."""
    return depth_to_space(ops.concatenate([x] * 4, axis=-1))


def _compute_row_colors(references: Tensor, precision: str) -> Tensor:
    """Return the mean colour of each row in the central half of the references, laid out as by `space_to_depth`."""
    width = references.shape[3]
    central_columns = references[:, :, :, width // 4 : -width // 4]
    row_colors = normalize_pixels(ops.mean(ops.cast(central_columns, "float32"), axis=(1, 3)), precision)
    return space_to_depth(ops.repeat(row_colors[:, :, None], 2, axis=2))
