"""Sends chosen records on, from the mirror to chat, paging and webhooks."""
