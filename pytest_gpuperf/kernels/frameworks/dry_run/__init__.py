"""Runs a Triton wrapper with no GPU: each kernel that it would launch is compiled, and none is launched."""
