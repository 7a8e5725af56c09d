"""The Stacks of a shared load balancer: one for each member, and one for the class."""
