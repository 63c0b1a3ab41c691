"""Runs a batch's rows on other machines, through Temporal."""
