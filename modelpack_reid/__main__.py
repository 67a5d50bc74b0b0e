"""The entry point of `python -m modelpack_reid`."""

import sys

from modelpack_reid.cli.main import main

sys.exit(main())
