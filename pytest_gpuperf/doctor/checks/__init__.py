"""Turns readings into findings: ok, a warning or a failure, each with its remedy."""
