"""What is fitted on frozen features, in seconds and with no step of a network."""
