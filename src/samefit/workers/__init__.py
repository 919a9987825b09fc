"""Worker processes: frameworks never share an address space, and a crash costs one cell."""
