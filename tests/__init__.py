"""The test suite. Importing it registers the `resnet_tiny` backbone, in this process and in its child processes.

This must happen before conftest.py imports the commands, which read the backbone names when they define their flags.
"""

import os
import sys
from pathlib import Path

# Each pytest worker has one core. Idle threads of a larger pool spin, and take CPU time from the other worker.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(variable, "1")

SITE_DIRECTORY = str(Path(__file__).with_name("site"))

if SITE_DIRECTORY not in sys.path:
    sys.path.append(SITE_DIRECTORY)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SITE_DIRECTORY, os.environ.get("PYTHONPATH")]))

from tiny_backbone import register_tiny_backbone  # noqa: E402

register_tiny_backbone()
