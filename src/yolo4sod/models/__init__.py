"""Backbones, necks, the head, the detector, and the table of variants."""
