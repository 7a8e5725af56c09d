"""Ways to try the controller with no cloud account: the demo and the sandbox."""
