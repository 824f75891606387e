"""A project folder on this computer, and its connections to the machine."""
