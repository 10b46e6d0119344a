"""A file for each public job, and the life cycle that they share."""
