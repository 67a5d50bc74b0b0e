"""The commands, one package each: its settings, its job and its output files.

A command package has `SETTINGS`, its `Settings` class, and `run(values)`, which takes parsed values by flag name and
returns the result dictionary. It imports its job lazily, so that `--help` and invalid flags load no framework.
"""
