"""Refusing to name strangers and things that are not faces. It works on scores, so it serves every classifier."""
