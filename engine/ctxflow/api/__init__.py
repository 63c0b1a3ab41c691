"""The public Python API: flows, batches, recorded runs and stored context."""
