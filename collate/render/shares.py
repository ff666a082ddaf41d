"""A share of a batch's problems, in words."""


def share_text(count: float, total: int = 1) -> str:
    """Never 100% with a failure, nor 0% with a success."""
    percent = round(100 * count / total)
    return f"{min(max(percent, 1), 99) if 0 < count < total else percent}%"
