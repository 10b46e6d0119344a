"""From counts and scores to rates: what was measured, and models of what lies beyond."""
