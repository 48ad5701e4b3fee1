"""Shape rules on plain tuples, value rules on blocks, and the catalogue of diagnostics."""
