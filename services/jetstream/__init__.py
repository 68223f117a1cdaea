"""The streams: creating, appending to and tailing them."""
