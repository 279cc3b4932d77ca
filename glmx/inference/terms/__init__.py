"""What each term of a predictor spans, and the hypotheses that test it."""
