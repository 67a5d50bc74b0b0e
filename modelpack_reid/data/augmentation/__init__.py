"""Data augmentation, and the only use of Albumentations. That is slow to import, so it is imported on first use."""
