"""`samefit diff`: find the step at which two fits part, and test explanations of it."""
