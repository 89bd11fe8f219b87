"""What a caller gave, in any layout, as listings of images with their annotations. Private."""
