"""The cars, people and trees of the drawn street, at 25 pixels a metre."""

import numpy as np
from PIL import Image, ImageDraw

CAR_PAINTS = ((238, 238, 240),) * 3 + ((176, 180, 186), (40, 43, 50), (170, 36, 38), (44, 78, 146))
CLOTHES = ((235, 235, 235), (34, 36, 44), (186, 44, 48), (52, 92, 170), (222, 190, 70))
GLASS, HAIR, SKIN, TROUSERS = (30, 38, 48), (26, 22, 20), (204, 160, 132), (36, 40, 56)


def draw_car(rng: np.random.Generator) -> Image.Image:
    """A saloon that faces up."""
    paint = np.array(CAR_PAINTS[rng.integers(len(CAR_PAINTS))])

    def shade(gain: float) -> tuple[int, ...]:
        return tuple(np.clip(paint * gain + 30 * (gain - 1), 0, 255).astype(int))

    car = Image.new("RGBA", (56, 116))
    draw = ImageDraw.Draw(car)
    draw.ellipse((0, 38, 55, 44), shade(0.8))  # both mirrors
    for inset, gain in enumerate((0.5, 0.72, 0.86, 0.95, 1.0)):
        draw.rounded_rectangle((4 + inset, inset, 51 - inset, 115 - inset), 16 - inset, shade(gain))
    draw.rounded_rectangle((8, 28, 47, 100), 13, GLASS)
    draw.rounded_rectangle((13, 47, 42, 85), 5, shade(1.06))
    for outer, inner in ((9, 14), (46, 41)):
        draw.line((outer, 35, inner, 49), shade(0.92), 3)
        draw.line((outer, 96, inner, 83), shade(0.92), 4)
        draw.line((outer, 66, inner, 66), shade(0.7), 2)
        draw.line((outer, 9, inner + (inner - outer), 3), (205, 212, 220), 3)
        draw.line((outer, 109, inner + (inner - outer), 113), (140, 26, 26), 3)
        draw.line((inner, 27, inner + (inner - outer), 9), shade(0.88))
    if rng.random() < 0.5:
        draw.rounded_rectangle((18, 52, 37, 62), 2, GLASS)  # a sunroof
    return car.resize((56, int(rng.integers(106, 122))))


def draw_person(rng: np.random.Generator) -> Image.Image:
    """A walker, seen at a slant."""
    shirt, step = CLOTHES[rng.integers(len(CLOTHES))], int(rng.integers(-4, 5))
    person = Image.new("RGBA", (22, 48))
    draw = ImageDraw.Draw(person)
    for side in (-1, 1):
        draw.line((11 + 3 * side, 25, 11 + 4 * side, 43 + side * step), TROUSERS, 5)
        draw.line((11 + 7 * side, 13, 11 + 9 * side, 25 - side * step / 2), SKIN, 3)
    draw.rounded_rectangle((4, 9, 18, 27), 4, shirt)
    draw.ellipse((8, 4, 14, 12), SKIN)
    draw.ellipse((7, 0, 15, 8), HAIR)
    return person


def draw_tree(rng: np.random.Generator) -> Image.Image:
    """A crown of leaves, lit from the top left."""
    tree = Image.new("RGBA", (170, 170))
    draw = ImageDraw.Draw(tree)
    for x, y in rng.normal(0, 30, (900, 2)):
        if np.hypot(x, y) < 72:
            light = rng.uniform(0.6, 1.2) - (x + y) / 300
            colour = tuple((light * np.array([62, 98, 48])).astype(int))
            draw.ellipse((80 + x, 80 + y, 90 + x, 90 + y), colour)
    return tree
