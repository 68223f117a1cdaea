"""Every command and query over HTTP, and the journal as an event stream."""
