"""Shared load balancers: who may join, who has which host, and what the one routing table holds.

Each member works out its own routes, and offers them. The class's sync folds the offers into the
table. The table is stored in the URL maps, so the live maps say who has what after a restart.
"""
