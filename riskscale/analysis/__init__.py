"""From a summary to a result."""
