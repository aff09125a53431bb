"""The table and plot of `speed.py` that set accuracy against time, by image size and back end."""

from functools import partial

from timing import describe_machine, take_turns

from yolo4sod import Predictor, evaluate
from yolo4sod.evaluation.plots import figure_file

WAYS = {
    "torch": {"backend": "torch"},
    "torch, float32": {"backend": "torch", "precision": "float32"},
    "onnxruntime": {"backend": "onnxruntime"},
    "openvino": {"backend": "openvino"},
    "openvino, float32": {"backend": "openvino", "precision": "float32"},
    "openvino, INT8": {"backend": "openvino"},
}
SIZES = {"ours-nano": (640, 1024, 1280), "ours": (1024,)}
LEFT_OUT = {"ours-nano": (), "ours": ("onnxruntime", "openvino, float32")}  # minutes each
PHOTOS_A_TURN = 4


def accuracy_and_time(dataset, photos, int8, plot):
    points = {}
    for name, sizes in SIZES.items():
        ways = [way for way in WAYS if way not in LEFT_OUT[name]]
        models = {way: int8(None, name) if "INT8" in way else name for way in ways}
        timed = photos if name == "ours-nano" else photos[::6]
        turns = [timed[n : n + PHOTOS_A_TURN] for n in range(0, len(timed), PHOTOS_A_TURN)]
        for size in sizes:
            options = {way: {"size": size, "device": "cpu", **WAYS[way]} for way in ways}
            contenders = {
                way: partial(_each, Predictor(models[way], **options[way])) for way in ways
            }
            seconds, _ = take_turns(contenders, turns, warm_up=timed[:1])
            for way in ways:
                scores = evaluate(models[way], dataset, progress=False, **options[way]).overall
                ms = 1000 * seconds[way] * len(turns) / len(timed)
                points.setdefault((name, way), []).append((ms, scores["AP50"], size))
                figures = f"AP50 {scores['AP50']:.2f}  AP {scores['AP']:.2f}"
                print(f"{name:10} {size:5} {way:18} {ms:6.1f} ms  {figures}", flush=True)
    _draw(points, plot)


def _each(predictor, photos):
    return list(map(predictor, photos))


def _draw(points, plot):
    with figure_file(plot, 8, 4.5) as figure:
        axes = figure.subplots()
        for (name, way), row in points.items():
            times, scores, _ = zip(*row, strict=True)
            style = f"C{list(WAYS).index(way)}{'o-' if name == 'ours-nano' else 's--'}"
            axes.plot(times, scores, style, label=way if name == "ours-nano" else None)
            for ms, score, size in row if "INT8" in way else []:
                label = f"{name}, {size}"
                axes.annotate(
                    label, (ms, score), (-7, 0), textcoords="offset points", ha="right", size=8
                )
        axes.set(xscale="log", xlabel="milliseconds from file to boxes", ylabel="AP50")
        axes.set(title=describe_machine(), xlim=(axes.get_xlim()[0] / 2.2, None))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
        axes.legend(loc="lower right")
