"""From a user's table to the matrix that a network reads."""
