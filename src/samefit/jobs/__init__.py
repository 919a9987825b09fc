"""Do the work behind each command. Jobs use the engine, and do not import one another."""
