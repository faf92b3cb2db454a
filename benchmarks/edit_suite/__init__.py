"""Edits of realistic kernels, each known to hurt or to be harmless, for the gate with no GPU."""
