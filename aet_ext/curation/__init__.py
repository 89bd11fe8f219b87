"""What to label next, and which images and labels to distrust."""
