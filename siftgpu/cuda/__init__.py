"""The extra `cuda`: what NVIDIA's hardware can do that OpenGL cannot reach.

Only `driver` imports NVIDIA's packages, and only `starting` imports that, when CUDA is wanted.
"""
