"""Images in, features or probabilities out."""
