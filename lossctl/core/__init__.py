"""Plain typed data that every stage shares, and the few helpers that all of them need."""
