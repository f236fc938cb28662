"""JSON Lines: one object per line. A key that a record omits is a missing value."""
