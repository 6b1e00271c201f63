"""Where sequences lie, and in which order to visit them. NumPy only; knows nothing of values."""
