"""Mask R-CNN: its parts, its training, its export and COCO's scores.

A box is (left, top, right, bottom) in pixels. The geometry that the board needs too is in
`tflite_export.detector`.
"""
