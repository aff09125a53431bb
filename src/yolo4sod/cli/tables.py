"""Plain-text tables."""


def format_table(header: list[str], rows: list[list[str]], alignments: str) -> str:
    """`alignments` holds `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip(alignments, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in [header, *rows])
