"""Active contours."""
