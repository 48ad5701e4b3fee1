"""Runs inside the user's script, on its Python (3.9 or later) and its torch. It imports nothing else of lossctl."""
