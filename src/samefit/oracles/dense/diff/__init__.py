"""Find the step at which two fits of a dense study part, and test explanations of it."""
