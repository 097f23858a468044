"""Optimal portfolios for a risk model, computed from its products and solves.

Shapes use C portfolios (one per row), N assets, E linear constraints and F factors. Every optimizer
builds a `problem.Problem` and passes it to `quadratic.build_solver`.
"""
