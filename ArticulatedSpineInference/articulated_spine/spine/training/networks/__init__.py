"""Training the CT networks, in PyTorch."""
