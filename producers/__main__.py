"""Makes `python -m producers` the same as the `deadhead` command."""

from producers.cli import main

main()
