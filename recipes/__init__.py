"""Software for the machine. Each recipe probes a Host and plans only the steps that are missing."""
