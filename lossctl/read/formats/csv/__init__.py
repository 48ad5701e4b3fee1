"""Text in columns: its dialect, its header and its parsers."""
