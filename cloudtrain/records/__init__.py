"""What the client and the agent both read and write."""
