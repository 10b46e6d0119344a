"""The audit, from an input to a result."""
