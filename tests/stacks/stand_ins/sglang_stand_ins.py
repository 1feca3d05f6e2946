"""What SGLang needs to run from its CUDA wheel on the CPU.

Its HTTP server, scheduler, sampler, attention and model stay as they are. One kernel is replaced,
as are those for drafts in `sglang_drafts.py`, and some modules that a text model never calls
get empty placeholders.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from unittest.mock import MagicMock

# Packages that are not installed: SGLang's compiled kernels, and those for media and notebooks.
_PACKAGES = ("sgl_kernel", "torchvision", "soundfile", "IPython", "zstandard", "easydict")
# It resizes images, and cannot be imported over a placeholder for torchvision.
_IMAGE_MODULE = "sglang.srt.multimodal.exact_gpu_image_preprocess"
_HASH_MODULE = "sglang.kernels.ops.sampling.murmur_hash"
_ATTENTION_MODULE = "sglang.srt.layers.attention.torch_native_backend"


def murmur_hash32(seeds, positions, columns):
    """Replaces `sgl_kernel.murmur_hash32_cpu`, the random bits of a request with a seed.

    The distribution is the same, but a seed gives other tokens than on a GPU.
    """
    import numpy as np
    import torch

    rows = [
        np.random.default_rng([seed, position]).integers(2**32, size=len(columns))
        for seed, position in zip(seeds.tolist(), positions.tolist(), strict=True)
    ]
    return torch.from_numpy(np.stack(rows))


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name in (_IMAGE_MODULE, _HASH_MODULE):
            return ModuleSpec(name, self)
        if name == _ATTENTION_MODULE and _verifies_drafts():
            return _with_drafts(PathFinder.find_spec(name, path))
        package = name.partition(".")[0]
        if package in _PACKAGES and not _is_probe() and PathFinder.find_spec(package) is None:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        module = MagicMock(name=spec.name, __path__=[], __spec__=spec, __version__="0.29.2")
        if spec.name == _HASH_MODULE:
            module.murmur_hash32 = murmur_hash32
        if spec.name.startswith("sgl_kernel") and _verifies_drafts():
            import sglang_drafts

            for kernel in sglang_drafts.KERNELS:
                setattr(module, kernel.__name__, kernel)
        return module

    def exec_module(self, module):
        pass


def _verifies_drafts():
    """Only a live server does, and it has this folder on its path."""
    return PathFinder.find_spec("sglang_drafts") is not None


def _with_drafts(spec):
    execute = spec.loader.exec_module

    def exec_module(module):
        import sglang_drafts

        execute(module)
        sglang_drafts.teach_attention(module.TorchNativeAttnBackend)

    spec.loader.exec_module = exec_module
    return spec


def _is_probe():
    """Whether `importlib.util.find_spec` is asking. Code that checks first must hear the truth."""
    frame = sys._getframe(2)
    while frame.f_back and "importlib._bootstrap" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_code.co_name == "find_spec"


def install():
    sys.meta_path.insert(0, _Finder())
