"""Configs as text, and the run folder."""
