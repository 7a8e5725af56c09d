"""What is particular to each kind of resource: its defaults, checks and methods.

A `build` function takes the request, a draft body and the stored body, if any. It completes the
draft in place, or raises. A setter takes the request and a copy of the stored body to change.
"""
