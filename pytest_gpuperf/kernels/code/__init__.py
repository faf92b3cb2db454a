"""Compiles kernels and reads their machine code. None of it needs a GPU."""
