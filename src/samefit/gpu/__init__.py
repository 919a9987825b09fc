"""NVIDIA cards as NVML sees them: a witness that is independent of every framework."""
