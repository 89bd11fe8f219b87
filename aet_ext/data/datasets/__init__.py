"""Public data sets, read in place as they are distributed. One file a format."""
