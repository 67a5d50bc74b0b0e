"""Equivalent to `modelpack-reid train`."""

import sys

from modelpack_reid.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
