"""Reading configs, building stages from their settings, and describing stages as settings again."""
