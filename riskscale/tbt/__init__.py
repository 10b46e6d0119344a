"""The threshold balanced transformation (Yan, Xu and Tang, 2007) and its rivals."""
