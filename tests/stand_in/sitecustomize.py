"""With this folder on PYTHONPATH, each process that imports torch gets the stand-in GPUs."""

import importlib
import importlib.machinery
import sys


class AfterTorch:
    """Most helper processes never import torch, which takes seconds."""

    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_install(module):
                execute(module)
                importlib.import_module("cuda_stand_in").install()

            spec.loader.exec_module = execute_and_install
        return spec


sys.meta_path.insert(0, AfterTorch())
