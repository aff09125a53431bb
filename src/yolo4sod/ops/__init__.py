"""Functions on tensors: boxes, the score filter, NMS, and the choice of precision."""
