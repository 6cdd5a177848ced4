"""What every feature and classifier builds on, and the ways to combine them."""
