"""What all the commands share. It imports only the standard library, so it runs before anything slow has loaded."""
