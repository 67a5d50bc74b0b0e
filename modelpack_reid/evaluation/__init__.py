"""Metrics and threshold calibration for re-identification, detection, classification and tracking."""
