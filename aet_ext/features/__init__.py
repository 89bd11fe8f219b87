"""From images to vectors or maps, by networks that are not being trained."""
