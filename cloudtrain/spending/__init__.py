"""Prices, limits and spend: how they are asked for, reckoned, stored and told."""
