"""Class names, and the tables that they come in."""
