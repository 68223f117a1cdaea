"""A replica's views of the two streams, rebuilt from their records alone."""
