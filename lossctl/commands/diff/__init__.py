"""`diff`: several models' losses on the same rows, in one pass, and whether their differences are real."""
