"""The parts of a network, found by what they compute: layers, norms, GELUs and attention."""
