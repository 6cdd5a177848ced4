"""Tensor functions. Every device-specific fast path is here, and only here."""
