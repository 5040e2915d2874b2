"""The teacher: what the network should predict on real rows and on mixtures of them."""
