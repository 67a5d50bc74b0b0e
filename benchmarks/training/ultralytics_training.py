"""Fine-tuning of YOLO11n with Ultralytics' defaults. It runs in the peer environment."""

import os
import time
from pathlib import Path
from typing import Any


def train_and_detect(
    weights: str, dataset: str, output_directory: str, epoch_count: int, image_size: int, min_score: float
) -> dict[str, Any]:
    """Return `train_seconds`, with the imports, and the test `detections` of its `best` and its `last` weights."""
    start_time = time.perf_counter()
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics import YOLO

    model = YOLO(weights)
    # Ultralytics leaves one core unused, which would halve its speed on two.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
    end_times = []
    model.add_callback("on_model_save", lambda _: end_times.append(time.perf_counter()))
    model.train(
        data=f"{dataset}/data.yaml", epochs=epoch_count, imgsz=image_size, project=output_directory, plots=False
    )

    detections = {
        path.stem: detect_test_images(path, dataset, image_size, min_score)
        for path in (model.trainer.best, model.trainer.last)
    }
    return {"train_seconds": end_times[-1] - start_time, "detections": detections}


def detect_test_images(weights: str | Path, dataset: str, image_size: int, min_score: float) -> dict[str, Any]:
    """Return the `[x1, y1, x2, y2, score, class]` rows of each test image, by file name."""
    from ultralytics import YOLO

    images = Path(dataset, "images/test")
    results = YOLO(weights).predict(images, conf=min_score, imgsz=image_size, stream=True, verbose=False)
    return {Path(result.path).name: result.boxes.data.tolist() for result in results}
