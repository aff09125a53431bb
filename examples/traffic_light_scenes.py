"""Draws synthetic street scenes with traffic lights, laid out as the S2TLD data set unpacks.

python examples/traffic_light_scenes.py FOLDER [SCENES]
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont

FOLDERS = {
    "S2TLD\uff081080x1920\uff09": (1920, 1080),
    "S2TLD\uff08720x1280\uff09/normal_1": (1280, 720),
    "S2TLD\uff08720x1280\uff09/normal_2": (1280, 720),
}
LAMPS = {"red": (255, 55, 35), "yellow": (255, 185, 30), "green": (40, 235, 150)}
SHARES = {"red": 35, "green": 30, "yellow": 12, "off": 11, "wait_on": 12}
OBJECT = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def shade(rng, low, high):
    grey = rng.randint(low, high)
    return tuple(min(255, max(0, grey + rng.randint(-18, 18))) for _ in range(3))


def draw_street(draw, rng, width, height):
    """With dark windows, tail lights and round signs, which a detector must leave alone."""
    horizon = round(height * rng.uniform(0.55, 0.7))
    for _ in range(14):
        left, top = rng.randrange(-100, width), rng.randrange(height // 8, horizon - 20)
        right = left + rng.randint(80, 260)
        draw.rectangle((left, top, right, horizon), fill=shade(rng, 90, 190))
        for x in range(left + 10, right - 20, 34):
            for y in range(top + 10, horizon - 30, 44):
                draw.rectangle((x, y, x + 13, y + 24), fill=shade(rng, 40, 120))
    for _ in range(8):
        draw.circle(
            (rng.randrange(width), horizon - 40),
            rng.randint(25, 70),
            (45, rng.randint(70, 120), 50),
        )
        draw.circle(
            (rng.randrange(width), rng.randrange(horizon)),
            rng.randint(4, 10),
            rng.choice([*LAMPS.values()]),
        )
    draw.rectangle((0, horizon, width, height), fill=shade(rng, 70, 110))
    for y in sorted(rng.randrange(horizon, height) for _ in range(7)):
        x, size = rng.randrange(width), 30 + (y - horizon) // 2
        draw.rounded_rectangle((x, y - size * 0.7, x + size, y), size // 8, shade(rng, 20, 230))
        for side in (0.15, 0.85):
            draw.circle((x + side * size, y - size * 0.3), size / 14, LAMPS["red"])


def draw_light(draw, rng, name, left, top, lamp):
    """Returns its box. `wait_on` is a countdown."""
    columns, rows = (2, 2) if name == "wait_on" else rng.choice([(1, 3), (1, 3), (3, 1)])
    box = (left, top, left + columns * lamp, top + rows * lamp)
    draw.line((left - 3 * lamp, top - 2, box[2], top - 2), shade(rng, 90, 150), max(2, lamp // 6))
    draw.rounded_rectangle((left, top, box[2] - 1, box[3] - 1), lamp // 5, shade(rng, 15, 35))
    if name == "wait_on":
        font, colour = ImageFont.load_default(1.5 * lamp), rng.choice([*LAMPS.values()])
        draw.text((left + lamp, top + lamp), str(rng.randint(10, 99)), colour, font, "mm")
        return box
    for place, (lamp_name, colour) in enumerate(LAMPS.items()):
        centre = (left + (place % columns + 0.5) * lamp, top + (place % rows + 0.5) * lamp)
        draw.circle(centre, 0.36 * lamp, colour if lamp_name == name else shade(rng, 45, 65))
    return box


def write_scenes(root, count):
    for index in range(count):
        rng, (folder, (width, height)) = random.Random(index), [*FOLDERS.items()][index % 3]
        image = Image.new("RGB", (width, height), shade(rng, 150, 230))
        draw_street(draw := ImageDraw.Draw(image), rng, width, height)
        objects = []
        for slot in rng.sample(range(8), rng.randint(0, 6)):
            (name,) = rng.choices([*SHARES], SHARES.values())
            left, top = (
                round((slot + rng.uniform(0.1, 0.5)) * width / 8),
                rng.randrange(20, height // 2),
            )
            lamp = round(rng.uniform(7, 22) * width / 1280)
            objects.append(OBJECT.format(name, *draw_light(draw, rng, name, left, top, lamp)))
        for kind in ("JPEGImages", "Annotations"):
            (root / folder / kind).mkdir(parents=True, exist_ok=True)
        stem, blurred = f"{index // 3:06d}", image.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1)))
        blurred.save(root / folder / "JPEGImages" / f"{stem}.jpg", quality=85)
        annotation = f"<annotation>{''.join(objects)}</annotation>"
        (root / folder / "Annotations" / f"{stem}.xml").write_text(annotation)


if __name__ == "__main__":
    write_scenes(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 300)
