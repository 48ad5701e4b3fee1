"""Turns paths, pipes, literals and arrays into operands: a shape, names, and blocks of values."""
