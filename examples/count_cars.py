"""Counts the cars in each photo: python examples/count_cars.py PHOTO..."""

import sys

from yolo4sod import Predictor, build_detector

photos = sys.argv[1:]
predictor = Predictor(build_detector("ours-nano", pretrained="visdrone"))
for photo, found in zip(photos, predictor.stream(photos), strict=True):
    print(f"{photo}: {len(found.filter(classes=['car', 'van']))} cars and vans")
