"""Time the check of one transformer layer of a 7B model at 4,096 tokens, with no GPU. It needs PyTorch.

Run: python benchmarks/dry_layer.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_S, TARGET_BYTES = 10, 2e9
TEST = """
import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

TOKENS, HIDDEN, HEADS, FFN = 4096, 4096, 32, 11008

def layer(x, norm, qkv, out, gate, up, down):
    heads = linear(rms_norm(x, [HIDDEN], norm), qkv).view(1, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
    attended = scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).reshape(x.shape)
    x = x + linear(attended, out)
    normed = rms_norm(x, [HIDDEN], norm)
    return x + linear(silu(linear(normed, gate)) * linear(normed, up), down)

def test_layer(gpu_bench):
    weights = (HIDDEN,), (3 * HIDDEN, HIDDEN), (HIDDEN, HIDDEN), (FFN, HIDDEN), (FFN, HIDDEN), (HIDDEN, FFN)
    shapes = (1, TOKENS, HIDDEN), *weights
    gpu_bench(layer, *(torch.randn(shape, dtype=torch.bfloat16, device=gpu_bench.torch_device) for shape in shapes))
"""


def seconds(folder: str, mode: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", "--durations=1", "--gpuperf-backend=compile", mode]
    subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        Path(folder, "test_layer.py").write_text(TEST)
        save_s, gate_s = seconds(folder, "--gpuperf-save=baseline"), seconds(folder, "--gpuperf")
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"save {save_s:.1f} s, gate {gate_s:.1f} s, largest process {peak_bytes / 1e9:.2f} GB")
    sys.exit(max(save_s, gate_s) > TARGET_S or peak_bytes > TARGET_BYTES)
