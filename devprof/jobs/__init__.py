"""What a command does on one target."""
