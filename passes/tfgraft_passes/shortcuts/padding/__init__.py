"""Skip the positions of a sequence that a mask keeps from every output."""
