"""Resizing tensors, and drawing them as pictures."""
