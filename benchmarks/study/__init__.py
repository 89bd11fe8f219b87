"""Methods beside their peers at equal minutes. The README beside this file says how to run it."""
