"""Reads text files, and finds ctxflow's home folder."""
