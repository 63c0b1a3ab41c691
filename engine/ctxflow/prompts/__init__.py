"""Renders a step's templates into messages, and fits them to token budgets."""
