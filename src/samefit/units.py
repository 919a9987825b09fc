"""Figures as people read them."""


def format_seconds(seconds: float) -> str:
    value, unit = (seconds * 1000, "ms") if seconds < 0.9995 else (seconds, "s")
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"


def format_bytes(count: int) -> str:
    power = 3 if count >= 2**30 else 2 if count >= 2**20 else 1
    return f"{count / 1024**power:.1f} {' KMG'[power]}iB"


def format_cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
