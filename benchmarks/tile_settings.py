"""How tile size and overlap trade accuracy for time, on 25 pasted photos.

python benchmarks/tile_settings.py VISDRONE_FOLDER
"""

import sys

from pasted import Pasted
from timing import describe_machine, take_turns

from yolo4sod import Predictor, Tiling, load_detector, read_dataset

SETTINGS = [
    *(Tiling(size) for size in (384, 512, 640, 768, 1024)),
    *(Tiling(overlap=overlap) for overlap in (32, 96)),
    Tiling(coarse_pass=False),
]


def main(data):
    model, pasted = load_detector("ours-nano"), Pasted(read_dataset(data, "val"), first=2)
    print(describe_machine())
    ap50 = pasted.one_by_one(Predictor(model, 0.001, multi_label=True))
    print(f"one by one: AP50 {ap50:.1f}")
    predictors = {tiling: Predictor(model, tiling=tiling) for tiling in SETTINGS}
    seconds, _ = take_turns(predictors, [pasted.image.crop((0, 0, 4000, 3000))] * 5)
    for tiling in predictors:
        ap50 = pasted.score(Predictor(model, 0.001, multi_label=True, tiling=tiling)(pasted.image))
        print(f"{tiling}: AP50 {ap50:.1f}, {1000 * seconds[tiling]:.0f} ms for 12 megapixels")


if __name__ == "__main__":
    main(*sys.argv[1:])
