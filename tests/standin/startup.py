"""Runs as `sitecustomize`, and points CuPy and cupti-python at the stand-in just before they are imported."""

import os
import sys


class Redirector:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in ("cupy_backends.cuda.api.runtime", "cupti.cupti"):
            return None
        import ctypes
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if name == "cupti.cupti":  # it takes each function from the process, if it can, before it looks in libcupti
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        elif spec and not ctypes.CDLL("libcuda.so.1").standin_redirect(os.fsencode(spec.origin)):
            raise ImportError(f"the stand-in GPU found no CUDA runtime to redirect in {spec.origin}")
        return spec


sys.meta_path.insert(0, Redirector)
if os.environ.get("STANDIN_CUPTI") != "1":
    sys.modules["cupti"] = None  # as if cupti-python were not installed
if os.environ.get("STANDIN_CODE") == "0":  # nor the wheel of nvdisasm
    from importlib import metadata

    metadata.files = lambda name, files=metadata.files: None if name == "nvidia-cuda-nvdisasm" else files(name)
