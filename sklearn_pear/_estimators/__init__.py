"""The two estimators, and their saved form."""
