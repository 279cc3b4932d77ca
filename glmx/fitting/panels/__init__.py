"""Quadrature on panels that are halved until the integral is accurate, for integrands far from a normal curve.

It is a hundred times slower than Gauss-Hermite nodes, and indifferent to steps, spikes and several modes.
"""
