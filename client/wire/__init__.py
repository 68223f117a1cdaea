"""An httpx transport that holds each request to a run's setting. It knows nothing of frameworks."""
