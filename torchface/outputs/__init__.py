"""The one guard through which every output is written.

An output replaces only what the same command wrote, never one of its inputs, and is written whole or not at all.
"""
