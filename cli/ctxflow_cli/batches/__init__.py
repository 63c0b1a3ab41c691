"""The parts of `ctxflow batch`: reading rows, running them and writing the results."""
