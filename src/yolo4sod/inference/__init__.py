"""From an image to results: post-processing, the predictor, drawing and result files."""
