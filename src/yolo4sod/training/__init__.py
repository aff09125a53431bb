"""Crops, anchors, assignment, loss, optimisers, recipes and the loop."""
