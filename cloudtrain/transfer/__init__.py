"""One engine that moves files between the laptop, the machine and the bucket."""
