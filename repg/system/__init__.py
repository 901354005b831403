"""Plumbing that knows nothing of diffusion: errors, files, devices, processes and weights."""
