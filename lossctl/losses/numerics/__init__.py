"""Array arithmetic that the kernels share."""
