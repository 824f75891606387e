"""Comparing GPU machines with each other, and with buying one."""
