"""The input pipeline: dataset readers, samples, splits, samplers, augmentation and batch loading."""
