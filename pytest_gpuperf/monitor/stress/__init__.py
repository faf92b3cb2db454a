"""The stress test: worker processes load the machine, while this one watches the GPUs and judges."""
