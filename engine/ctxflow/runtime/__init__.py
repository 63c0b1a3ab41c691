"""One run of a flow: inputs in, events and a result out."""
