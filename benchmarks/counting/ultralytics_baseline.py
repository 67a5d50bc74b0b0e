"""Ultralytics' YOLO11n with its COCO weights and its default tracker. It runs in the peer environment."""

import os
import time
from pathlib import Path
from typing import Any


def track_video(weights: str, video_path: str, frame_numbers: list[int], tracks_path: str) -> dict[str, Any]:
    """Track the people in the 1-based `frame_numbers`, and write the tracks in MOTChallenge format.

    Returns:
        `processing_seconds`, which includes decoding, and excludes loading and warm-up.
    """
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import cv2
    from ultralytics import YOLO

    model = YOLO(weights)
    capture = cv2.VideoCapture(video_path)
    selected_numbers = set(frame_numbers)
    rows = []
    start_time = None
    for frame_number in range(1, frame_numbers[-1] + 1):
        capture.grab()
        if frame_number not in selected_numbers:
            continue

        _, image = capture.retrieve()
        [result] = model.track(image, persist=True, classes=[0], verbose=False)
        start_time = start_time or time.perf_counter()
        if result.boxes.is_track:
            for left, top, right, bottom, track_id, *_ in result.boxes.data.tolist():
                rows.append(f"{frame_number},{track_id:.0f},{left + 1},{top + 1},{right - left},{bottom - top}\n")
    processing_seconds = time.perf_counter() - start_time

    Path(tracks_path).write_text("".join(rows))
    return {"processing_seconds": processing_seconds}
