"""The simulator, training and export of the demo model."""
