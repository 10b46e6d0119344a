"""One pass over every comparison, reduced to a summary whose size does not depend on the gallery."""
