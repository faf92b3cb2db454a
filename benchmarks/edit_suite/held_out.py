"""Edits that were written after the rules were fixed."""

HARMFUL = []
HARMLESS = []
