"""Feature columns: sparse lookups, one-hots, and the same ops for one feature after another."""
