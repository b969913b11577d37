"""The extra `cuda`: what NVIDIA's hardware can do that OpenGL cannot reach.

Only `driver` and `nvjpeg` import NVIDIA's packages, and they are imported only when CUDA is wanted.
"""
