"""The evaluation protocols, one a file. Private: use `aet evaluate`."""
