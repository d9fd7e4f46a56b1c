"""Separation by a function or a `torch.nn.Module` of the caller."""
