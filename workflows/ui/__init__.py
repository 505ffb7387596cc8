"""What an operator reads in the Temporal UI. It never decides whether anything is sent."""
