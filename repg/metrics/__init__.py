"""Scores for a set of images against a reference, each with its error."""
