"""Results and progress in words."""
