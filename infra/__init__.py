"""Renting on AWS: the Pulumi program, our Pulumi provider, and what AWS offers."""
