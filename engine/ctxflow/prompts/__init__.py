"""From a step's templates to messages, and from a reply to a value."""
