"""The machinery of a Kubernetes controller: informers, queue, retries, Events, election."""
