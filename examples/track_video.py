"""Follows objects through a video with ByteTrack: python examples/track_video.py VIDEO

Needs the extras "video" and "supervision", and `pip install trackers`.
"""

import sys
from collections import Counter

import av
from trackers import ByteTrackTracker

from yolo4sod import Predictor, build_detector

model = build_detector("ours-nano", pretrained="visdrone")
# ByteTrack uses weak detections to carry a track on, so the threshold is low.
predictor = Predictor(model, score_threshold=0.1)
class_of_track = {}
with av.open(sys.argv[1]) as video:
    tracker = ByteTrackTracker(
        frame_rate=float(video.streams.video[0].average_rate),
        track_activation_threshold=0.4,
        high_conf_det_threshold=0.3,
    )
    for found in predictor.stream(frame.to_image() for frame in video.decode(video=0)):
        tracked = tracker.update(found.to_supervision())
        confirmed = tracked[tracked.tracker_id >= 0]
        class_of_track.update(zip(confirmed.tracker_id, confirmed.class_id, strict=True))

for label, count in Counter(class_of_track.values()).most_common():
    print(f"{count} {model.class_names[label]}")
