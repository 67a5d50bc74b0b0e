"""Registers `resnet_tiny` in the child processes of tests, which have this directory on PYTHONPATH.

The registration waits until the process imports the backbone registry itself, so it changes no other import.
"""

import sys
from importlib.machinery import PathFinder, SourceFileLoader

from tiny_backbone import register_tiny_backbone

REGISTRY_MODULE = "modelpack_reid.models.backbones.registry"


class RegistryLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        register_tiny_backbone()


class RegistryFinder:
    def find_spec(self, name, path, target=None):
        if name != REGISTRY_MODULE:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None:
            spec.loader = RegistryLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, RegistryFinder())
