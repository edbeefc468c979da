"""Declares the commands, with one module for each group. `main` imports every module in this folder.

Typer makes a command from a function. The function's name is the command's, its parameters are the flags, and its
docstring is the help. So renaming any of those changes what users see. Each command also needs an example in its
`epilog`, and a place in `producers.cli.app.HELP_SECTIONS`.

Even `deadhead --help` imports all of these modules. To keep that quick, each function imports what it needs in its own
body, and the top of a module imports nothing heavy.
"""
