"""What a prediction pays for missing its target."""
