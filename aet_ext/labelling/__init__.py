"""The page for labelling and painting: its server, and the files that it keeps. `start.py` tells it."""
