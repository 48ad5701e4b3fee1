"""Fields become operands: which column plays which part, the classes, keys and joins."""
