"""The two estimators, and how they train, serve and save a network."""
