"""Each function here is a command: it reads its options, and calls the client."""
