"""The ranks that torchrun starts, measuring together. Only `rendezvous` imports PyTorch, and only in a rank."""
