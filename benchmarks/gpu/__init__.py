"""Everything that needs a GPU, as jobs that each stand alone."""
