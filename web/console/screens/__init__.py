"""One module for each screen: what it asks the service, and hands to its template."""
