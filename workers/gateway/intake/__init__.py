"""What the HTTP API and SMTP in share: keys, limits, and the one path to a start."""
