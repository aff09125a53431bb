"""Draws boxes so that the picture stays readable with hundreds of tiny ones."""

import colorsys
from collections import Counter
from collections.abc import Callable, Sequence

from PIL import Image, ImageColor, ImageDraw, ImageFont

Colour = tuple[int, int, int]
FIRST_COLOURS = (
    *("yellow", "hotpink", "orange", "lime", "deepskyblue"),
    *("tomato", "white", "plum", "aquamarine", "magenta"),
)
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct however many are taken
MAX_LEGEND_SHARE = 0.6  # of the picture's height


def class_colour(label: int) -> Colour:
    """All are light enough for black text, and to be read on the dark legend."""
    if label < len(FIRST_COLOURS):
        return ImageColor.getrgb(FIRST_COLOURS[label])[:3]
    red, green, blue = colorsys.hsv_to_rgb(label * GOLDEN_TURN % 1, 0.55, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    picture: Image.Image,
    boxes: Sequence[Sequence[float]],
    labels: Sequence[int],
    class_names: Sequence[str],
    colour_of: Callable[[int], Colour] = class_colour,
    scores: Sequence[float] | None = None,
) -> None:
    """Draws thin boxes, a name and score on those large enough, and a legend with counts."""
    draw = ImageDraw.Draw(picture, "RGBA")
    line_width = max(1, round(max(picture.size) / 1200))
    text_height = max(10, max(picture.size) // 110)
    font = ImageFont.load_default(text_height)
    # The best box comes first, and is drawn last to lie on top.
    for index, (x1, y1, x2, y2) in reversed(list(enumerate(boxes))):
        colour = colour_of(labels[index])
        if line_width > 1:  # a dark rim shows the line on ground of its own colour
            rim = (x1 - line_width, y1 - line_width, x2 + line_width, y2 + line_width)
            draw.rectangle(rim, outline=(0, 0, 0, 170), width=line_width)
        draw.rectangle((x1, y1, x2, y2), outline=colour, width=line_width)
        if y2 - y1 >= 3 * text_height:
            text = class_names[labels[index]] + (f" {scores[index]:.2f}" if scores else "")
            if 1.5 * (width := font.getlength(text) + 4) <= x2 - x1:
                draw.rectangle((x1, y1, x1 + width, y1 + text_height + 2), fill=colour)
                draw.text((x1 + 2, y1), text, fill="black", font=font)
    counts = Counter(labels).most_common()
    rows = [(f"{count:,} {class_names[label]}", colour_of(label)) for label, count in counts]
    _draw_legend(draw, picture.size, rows)


def _draw_legend(
    draw: ImageDraw.ImageDraw, size: tuple[int, int], rows: list[tuple[str, Colour]]
) -> None:
    text_height = max(11, max(size) // 90)
    font = ImageFont.load_default(text_height)
    row_height, margin = round(1.35 * text_height), text_height // 2
    room = max(2, int(MAX_LEGEND_SHARE * size[1] / row_height))
    if len(rows) > room:
        rows[room - 1 :] = [(f"{len(rows) - room + 1} more classes", (255, 255, 255))]
    if not rows:
        return
    width = max(font.getlength(text) for text, _ in rows) + 2 * margin
    draw.rectangle((0, 0, width, len(rows) * row_height + 2 * margin), fill=(0, 0, 0, 170))
    for index, (text, colour) in enumerate(rows):
        draw.text((margin, margin + index * row_height), text, fill=colour, font=font)
