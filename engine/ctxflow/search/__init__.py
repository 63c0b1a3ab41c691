"""Finding the texts that bear on a query. It knows texts and dates, and nothing of the store."""
