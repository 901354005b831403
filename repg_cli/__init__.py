"""The command line: parse, call the core, print. The core's heavy modules are imported only when a command runs."""
