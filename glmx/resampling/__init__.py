"""Refits of a model to resampled data. One seed gives the same numbers on any number of workers."""
