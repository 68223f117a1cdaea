"""Where requests come in, and how a replica tells whether it is fit for them."""
