"""What the measuring scripts in the folder above share."""
