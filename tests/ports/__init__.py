"""Training code as users write it in each framework, with a fault on request."""
