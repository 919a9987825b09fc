"""The float64 NumPy reference that judges every cell. No framework shares its arithmetic."""
