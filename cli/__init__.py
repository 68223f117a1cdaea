"""The `loopsteer` command. Heavy imports wait inside the commands that need them."""
