"""What judges an answer. `protocol` is the interface, and `dense` implements it for studies."""
