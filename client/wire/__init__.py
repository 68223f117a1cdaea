"""The core under every adapter. Each request passes through it as HTTP, whoever made it."""
