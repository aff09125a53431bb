"""The weights format, and the weights that ship with the package."""
