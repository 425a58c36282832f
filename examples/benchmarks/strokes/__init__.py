"""Images with a known class at each pixel, and strokes on them, to train the read-out."""
