"""The table of commands, shared by the CLI and the Python API."""

from types import ModuleType

from modelpack_reid.commands import clean, count, evaluate, export, inspect, predict, search, sweep, synthesize, train

COMMANDS: dict[str, ModuleType] = {
    "train": train,
    "evaluate": evaluate,
    "export": export,
    "predict": predict,
    "search": search,
    "count": count,
    "inspect": inspect,
    "clean": clean,
    "synthesize": synthesize,
    "sweep": sweep,
}
