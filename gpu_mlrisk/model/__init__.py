"""The fitted risk model: its correlation forms, linear algebra and file format.

Shapes use N assets, T days, C columns, M samplings, K clusters, R coordinates per cluster factor
and F common factors.
"""
