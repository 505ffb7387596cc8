"""What an operator reads in the Temporal UI. No rule of the lifecycle depends on it."""
