"""How often each tool raises a false alarm, and how often it finds a real slowdown."""
