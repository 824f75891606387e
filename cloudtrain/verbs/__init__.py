"""What each command does, given a link to the machine. `Project` puts them together."""
