"""The cache of decoded pixels on disk."""
