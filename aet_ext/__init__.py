"""Image representations without labels, by autoencoding transformations."""
