"""Tables of labels, groups and splits, as people and their tools write them."""
