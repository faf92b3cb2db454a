"""All that knows about kernels: `cuda` runs them, `code` reads them, and `frameworks` watches Triton and PyTorch."""
