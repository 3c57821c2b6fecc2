"""What the commands for data share."""
