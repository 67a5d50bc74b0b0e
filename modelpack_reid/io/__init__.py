"""File formats and file-system operations. Nothing here depends on images, samples or models."""
