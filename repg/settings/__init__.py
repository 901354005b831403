"""What a user can ask for. Nothing here imports torch, so that the command line starts at once."""
