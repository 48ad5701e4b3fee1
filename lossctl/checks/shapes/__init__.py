"""Whether the shapes fit the loss and, if not, which mistake is behind that."""
