"""Plain settings to and from stages."""
