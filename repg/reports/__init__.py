"""Comparisons between runs, and their tables and report."""
