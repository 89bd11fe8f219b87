"""The product from Python. Each command is one call here, with its flags as keywords."""
