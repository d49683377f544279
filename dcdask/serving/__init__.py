"""From a collection to a model in production: predictions, export, and the transform on data in memory."""
