"""From a flow's references to a DAG, a plan for the scheduler, and drawings."""
