"""The child process of `processes.run_function`."""

import importlib
import json
import sys


def main(module_name: str, function_name: str, encoded_arguments: str) -> None:
    """Call the function with JSON keyword arguments, and print its return value as one line of JSON."""
    function = getattr(importlib.import_module(module_name), function_name)
    print(json.dumps(function(**json.loads(encoded_arguments))))


if __name__ == "__main__":
    main(*sys.argv[1:])
