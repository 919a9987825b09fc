"""The checks that an answer must pass before it is timed."""
