"""Taking measurements, in this process and in fresh ones. Nothing here imports pytest."""
