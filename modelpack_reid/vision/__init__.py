"""Images, boxes, detections and drawing, on NumPy arrays."""
