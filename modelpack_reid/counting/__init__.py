"""Pedestrian counting: frames go into a `CameraPipeline`, and its tracks and events go to sinks.

`runner` reads a source and feeds `pipeline`, which detects and tracks people. `visits` converts the tracks to `events`,
using `geometry` and `crossings`. `statistics` and `visit_log` aggregate the events in memory, and `sinks` writes files.
"""
