"""Lays out what commands print, with one module for each sort of answer.

`producers.cli.output` has the parts that they are built from. Several views have two layouts. In a pipe they print a
table with one line for each row, so that grep works. A terminal is too narrow for that, so there each row becomes a
headline with its reason below it.
"""
