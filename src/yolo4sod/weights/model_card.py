"""The page that describes a detector on the Hub."""

import json
import re
from string import Template

from yolo4sod.models.detector import Detector

CARD = Template("""\
---
$front_matter
---

# A yolo4sod detector: $variant

| | |
|---|---|
| architecture | $summary |
| parameters | $parameters |
| image size | $image_size pixels on the long side |
| licence | $licence |

## Classes

$classes

## Use

```python
from yolo4sod import Predictor, load_detector

detections = Predictor(load_detector($address))("photo.jpg")
```
""")


def model_card(model: Detector, address: str) -> str:
    config = model.config
    fields = {"library_name": "yolo4sod", "pipeline_tag": "object-detection"}
    if config.licence:
        fields["license"] = config.licence.lower()
    backbone = f", on timm's {config.backbone}" if config.backbone else ""
    return CARD.substitute(
        # A JSON string is also a YAML string, whatever it holds.
        front_matter="\n".join(f"{key}: {json.dumps(value)}" for key, value in fields.items()),
        variant=config.variant,
        summary=_as_text(config.architecture.summary + backbone),
        parameters=f"{sum(parameter.numel() for parameter in model.parameters()):,}",
        image_size=config.image_size,
        licence=_as_text(config.licence or "not stated"),
        classes="\n".join(f"{n}. {_as_text(name)}" for n, name in enumerate(config.class_names)),
        address=json.dumps(address),
    )


def _as_text(text: str) -> str:
    """Numeric references, which neither Markdown nor HTML reads as markup."""
    return re.sub(r"[^\w ,'-]|_|^[ -]", lambda match: f"&#{ord(match[0])};", text)
