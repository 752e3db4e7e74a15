"""The subcommands of the command line. `cli.py` calls `main(arguments)` in the module that has the command's name."""
