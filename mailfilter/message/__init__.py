"""Reading mail, and editing its header, on raw bytes. Nothing here raises on bad mail."""
