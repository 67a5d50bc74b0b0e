"""Multi-object tracking for a fixed camera: frame-to-frame association, then delayed tracklet linking."""
