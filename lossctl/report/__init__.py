"""Turns results and diagnostics into tables, plots, bare output and JSON. Only this package imports rich."""
