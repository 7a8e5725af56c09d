"""The firewall reconciler, and the Warnings that it gives."""
