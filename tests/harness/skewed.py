"""Runs the command line with the clock off by the seconds in its first argument."""

import sys
import time

import time_machine

from loopsteer.cli.app import main

time_machine.travel(time.time() + float(sys.argv.pop(1))).start()
time.time()  # that clock stands still until it is first read
main()
