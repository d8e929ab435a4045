"""Prints an SVG picture of the coloured text on standard input, as a terminal of 136 columns shows it."""

import html
import itertools
import re
import sys

COLUMNS, CELL, LINE, MARGIN = 136, 8.4, 19, 16
PLAIN = "#d8dee9"
COLOURS = {"0": PLAIN, "31": "#ff7b72", "33": "#e3b341", "36": "#56d4dd"}


def rows(line: str) -> list[list[tuple[str, str]]]:
    cells, colour = [], PLAIN
    for code, character in re.findall(r"\x1b\[(\d+)m|(.)", line):
        colour = COLOURS.get(code, colour)
        cells += [(colour, character)] if character else []
    return [cells[start : start + COLUMNS] for start in range(0, len(cells) or 1, COLUMNS)]


screen = [row for line in sys.stdin.read().splitlines() for row in rows(line)]
width, height = round(COLUMNS * CELL) + 2 * MARGIN, len(screen) * LINE + 2 * MARGIN
print(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" font-size="14">'
)
print(f'<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>')
for number, row in enumerate(screen):
    spans = (
        f'<tspan fill="{colour}">{html.escape("".join(character for _, character in cells))}</tspan>'
        for colour, cells in itertools.groupby(row, key=lambda cell: cell[0])
    )
    print(f'<text x="{MARGIN}" y="{MARGIN + 14 + number * LINE}" xml:space="preserve">{"".join(spans)}</text>')
print("</svg>")
