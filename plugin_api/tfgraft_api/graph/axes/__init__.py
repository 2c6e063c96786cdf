"""What each op does to the axes of its operands, and the sizes that follow from that."""
