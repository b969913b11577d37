"""Stand-ins for OpenCV's SIFT and its brute-force matcher, with OpenCV's names and types."""

from siftgpu.opencv.detector import SIFT, SIFT_create
from siftgpu.opencv.matcher import BFMatcher

__all__ = ["SIFT", "BFMatcher", "SIFT_create"]
