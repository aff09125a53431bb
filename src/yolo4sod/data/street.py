"""Draws a street as a drone would see it, so that the demo needs nobody's photo."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from yolo4sod.data.sprites import draw_car, draw_person, draw_tree

WIDTH, HEIGHT = 1280, 800
OVERSAMPLING = 2
ROAD_X, ROAD_Y = (500, 700), (330, 490)  # where the two roads lie
PAVEMENT = 44
CAR_PARK = (790, 40, 1240, 262)
ROOFS = ((30, 24, 230, 230), (260, 50, 420, 230), (800, 600, 1010, 780), (1050, 590, 1250, 760))
ASPHALT, PAVING, GRASS, PAINT = (104, 106, 110), (170, 164, 154), (88, 112, 66), (226, 226, 220)

Box = tuple[float, float, float, float]


@dataclass
class Street:
    """A drawn scene, and the box and VisDrone class of each object in it."""

    image: Image.Image
    boxes: list[Box] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        return dict(Counter(self.names).most_common())


def draw_street(seed: int = 0) -> Street:
    """A crossing with traffic, a car park, pedestrians and trees, 1280 x 800 pixels."""
    rng = np.random.default_rng(seed)
    street = Street(_draw_ground(rng))
    _add_cars(street, rng)
    _add_people(street, rng)
    for x in range(50, 430, 75):
        for y in (610, 690, 760):
            _paste(street.image, draw_tree(rng), *rng.normal((x, y), 10), shadow=7)
    pixels = np.array(street.image.reduce(OVERSAMPLING).filter(ImageFilter.GaussianBlur(0.5)))
    grain = rng.normal(0, 2, (HEIGHT, WIDTH, 1))
    street.image = Image.fromarray(np.clip(pixels + grain, 0, 255).astype(np.uint8))
    return street


def _draw_ground(rng: np.random.Generator) -> Image.Image:
    ground = Image.new("RGB", (WIDTH, HEIGHT), GRASS)
    draw = ImageDraw.Draw(ground)
    (left, right), (top, bottom) = ROAD_X, ROAD_Y
    for margin, colour in ((PAVEMENT, PAVING), (2, PAINT), (0, ASPHALT)):
        draw.rectangle((left - margin, 0, right + margin, HEIGHT), colour)
        draw.rectangle((0, top - margin, WIDTH, bottom + margin), colour)
    for x in [*range(0, left - 80, 56), *range(right + 64, WIDTH, 56)]:
        for y in range(top + 40, bottom, 40):
            draw.line((x, y, x + 26, y), PAINT, 2)
    for y in [*range(0, top - 80, 56), *range(bottom + 64, HEIGHT, 56)]:
        for x in range(left + 50, right, 50):
            draw.line((x, y, x, y + 26), PAINT, 2)
    for y in range(top + 8, bottom, 12):
        for x in (left - 44, right + 10):
            draw.line((x, y, x + 34, y), PAINT, 5)

    draw.rectangle(CAR_PARK, ASPHALT)
    for x in range(CAR_PARK[0] + 15, CAR_PARK[2], 35):
        for y in (CAR_PARK[1] + 8, CAR_PARK[3] - 76):
            draw.line((x, y, x, y + 68), PAINT)
    for x1, y1, x2, y2 in ROOFS:
        tiles = np.array([150, 104, 88]) + rng.integers(-14, 14, 3)
        draw.rectangle((x1 + 9, y1 + 9, x2 + 9, y2 + 9), (52, 68, 44))
        draw.rectangle((x1, y1, x2, y2), tuple(tiles))
        draw.rectangle((x1, (y1 + y2) // 2, x2, y2), tuple(tiles - 26))

    stains = sum(
        np.array(Image.fromarray(rng.normal(0, 2, (n, n)).astype(np.float32)).resize(ground.size))
        for n in (8, 40, 300)
    )
    weathered = np.clip(np.array(ground) + np.atleast_3d(stains), 0, 255).astype(np.uint8)
    return Image.fromarray(weathered).resize((WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING))


def _add_cars(street: Street, rng: np.random.Generator) -> None:
    (left, right), (top, bottom) = ROAD_X, ROAD_Y
    places = []
    for lane in range(4):
        for x in [*range(50, left - 80, 90), *range(right + 100, WIDTH - 40, 90)]:
            places.append(
                (x + rng.uniform(-10, 10), top + 20 + 40 * lane, 90 if lane < 2 else -90, 0.3)
            )
        for y in [*range(50, top - 60, 90), *range(bottom + 90, HEIGHT - 40, 90)]:
            places.append((left + 25 + 50 * lane, y + rng.uniform(-10, 10), 180 * (lane < 2), 0.4))
    for x in range(CAR_PARK[0] + 33, CAR_PARK[2] - 20, 35):
        places += [(x, CAR_PARK[1] + 42, 0, 0.7), (x, CAR_PARK[3] - 42, 180, 0.7)]
    for at_x, at_y, heading, chance in places:
        if rng.random() < chance:
            turned = heading + rng.uniform(-3, 3)
            car = draw_car(rng).rotate(turned, Image.Resampling.BICUBIC, expand=True)
            street.boxes.append(_paste(street.image, car, at_x, at_y, shadow=3))
            street.names.append("car")


def _add_people(street: Street, rng: np.random.Generator) -> None:
    for y in (ROAD_Y[0] - PAVEMENT / 2, ROAD_Y[1] + PAVEMENT / 2):
        for x in [*range(30, ROAD_X[0] - 10, 30), *range(ROAD_X[1] + 20, WIDTH - 20, 30)]:
            if rng.random() < 0.25:
                at = rng.normal((x, y), 4)
                street.boxes.append(_paste(street.image, draw_person(rng), *at, shadow=1))
                street.names.append("pedestrian")


def _paste(image: Image.Image, sprite: Image.Image, x: float, y: float, *, shadow: int) -> Box:
    """Puts a sprite, drawn at the oversampled size, on its shadow; returns its box."""
    left, top = (
        round(x * OVERSAMPLING - sprite.width / 2),
        round(y * OVERSAMPLING - sprite.height / 2),
    )
    outline = sprite.getchannel("A")
    blurred = outline.crop((-8, -8, sprite.width + 8, sprite.height + 8))
    blurred = blurred.filter(ImageFilter.GaussianBlur(2.5)).point(lambda alpha: 0.7 * alpha)
    offset = shadow * OVERSAMPLING - 8
    image.paste((14, 18, 26), (left + offset, top + offset), blurred)
    image.paste(sprite, (left, top), outline)
    x1, y1, x2, y2 = (np.add(outline.getbbox() or 0, (left, top) * 2) / OVERSAMPLING).tolist()
    return x1, y1, x2, y2
