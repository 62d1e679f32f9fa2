"""Plain tables for the terminal."""


def print_columns(*rows: tuple[str, ...]) -> None:
    """Never wraps or shortens a name, so that it can be searched for and copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
