"""`onceward setup --check --send-to`: one real message, followed to its event and its lookup."""
