"""Action potentials and slow waves: detection by template matching, and its training."""
