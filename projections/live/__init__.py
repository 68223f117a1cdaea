"""The folds that a replica keeps up to date. They load eventsourcing, so no client imports them."""
