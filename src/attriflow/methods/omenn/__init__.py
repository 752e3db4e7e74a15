"""OMENN: a network, for one input, as one affine map."""
