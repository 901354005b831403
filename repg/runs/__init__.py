"""Runs: from settings to a resumable folder of images."""
