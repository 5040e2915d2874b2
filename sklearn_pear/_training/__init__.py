"""From a table and settings to a fitted model, by way of a skorch net."""
