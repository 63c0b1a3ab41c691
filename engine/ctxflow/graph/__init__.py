"""Builds a DAG from a flow's references, and from it the scheduler's plan and diagrams."""
