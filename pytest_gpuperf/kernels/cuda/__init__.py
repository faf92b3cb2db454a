"""What needs a GPU. `driver` and `cupti` can be imported without CuPy."""
